"""A model travels with its server and key, and no password is saved."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from egoqa import api
from egoqa.api import Answer, Method
from egoqa.harness.models.openai.provider import OpenAI
from kit.servers import OpenAIServer
from kit.videos import write_video


@pytest.fixture
def vendor(monkeypatch):
    """Stands at the vendor's own address."""
    with OpenAIServer(lambda body: "Final Answer: A") as running:
        monkeypatch.setattr(OpenAI, "official", running.url)
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        yield running


@pytest.fixture
def private(run, server, monkeypatch):
    """Makes an RD run with a single dialogue, on a server that needs its key."""
    monkeypatch.setenv("MINE", "my-own-key")
    server.key, server.reply = "my-own-key", lambda body: "Final Answer: B"
    Path("kitchen").mkdir()
    write_video(Path("kitchen/clip.mp4"))
    for split in ("support", "test"):
        Path(f"kitchen/{split}.csv").write_text(f"clip,question,A,B,answer\nclip.mp4,Is it {split}?,one,two,A\n")
    settings = {"data": "kitchen", "method": "rd", "max_frames": 1, "out": "rd", "api_key_env": "MINE"}
    return lambda **more: run("table", **settings | more)


def ask(options, **more):
    settings = {"dialogues": "rd", "cache": options["cache"], "yes": True} | more
    return api.ask("kitchen/clip.mp4", "What is new?", ["one", "two"], **settings).records[0].prediction


@pytest.mark.parametrize("revision", [None, "tuned"])
def test_ask_goes_to_the_runs_server_with_its_key(private, options, vendor, revision):
    private(revision=revision)
    assert (ask(options), ask(options, model=options["model"]), vendor.requests) == ("B", "B", {})


@pytest.mark.parametrize("revision", [None, "tuned"])
def test_on_another_machine_ask_wants_to_be_told_the_server(private, options, server, vendor, revision):
    private(revision=revision)
    shutil.rmtree("state")
    with pytest.raises(api.EgoqaError, match="give --base-url"):
        ask(options, data="kitchen", cache="other")
    assert (ask(options, data="kitchen", base_url=server.url, api_key_env="MINE"), vendor.requests) == ("B", {})


def test_the_vendor_does_not_answer_for_weights_that_a_revision_names_on_your_server(private, options, vendor):
    private(revision="tuned")
    with pytest.raises(api.EgoqaError, match="give --base-url"):
        ask(options, base_url=vendor.url)
    forgetful = {"revision": "tuned", "base_url": None, "api_key_env": None, "yes": True}
    assert private(**forgetful).spent.calls == 0
    with pytest.raises(api.EgoqaError, match="give --base-url"):
        private(**forgetful, seed=1, out="other")
    assert not vendor.calls


@dataclass
class Panel(Method):
    """Each member's reply goes into the record's note."""

    members: list[str] = field(default_factory=list)
    with_own: bool = False
    more: dict[str, str] = field(default_factory=dict)

    def models(self):
        return self.members

    def request(self, prefix, sample, prompts):
        askers = [prompts] * self.with_own + [prompts.for_model(member) for member in self.members]
        replies = yield [asker.request(prefix.messages, asker.question(sample)) for asker in askers]
        return Answer(replies[0], note=" ".join(reply.text for reply in replies))


@pytest.mark.parametrize("first", [None, "openai/stand-in", "openai/stand-in@{}"])
def test_two_servers_with_one_model_name_each_answer_for_themselves(run, server, first):
    server.reply = lambda body: "A"
    with OpenAIServer(lambda body: "B") as other:
        members = [first.format(server.url)] if first else []
        made = run(method=Panel([*members, f"openai/stand-in@{other.url}"], with_own=not first), limit=2, out="run")
        assert ({record.notes for record in made.records}, server.calls, other.calls) == ({("A B",)}, 2, 2)
        assert {record.prediction for record in run(base_url=other.url, limit=2).records} == {"B"}
    assert api.replay("run", trust=[Panel]).ok


def test_no_password_in_a_methods_options_is_saved(run, server):
    url = server.url.replace("//", "//me:hunter2@")
    members = [f"openai/a@{url}", f"openai/b@{url}?key=hunter2"]
    options = {"members": members, "more": {"second": members[1], "notes": f"see {url}?v=2&api_key=hunter2"}}
    made = run(method=Panel(), method_option=options, limit=1, out="run")
    assert 'members=["openai/a", "openai/b"]' in made.header.settings["method_option"]
    assert not [path for path in Path().rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert api.replay("run", trust=[Panel]).ok
