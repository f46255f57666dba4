"""`egoqa pack`, and what a reviewer does with the zip."""

import hashlib
import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from egoqa import api
from egoqa.cache.keys import CacheEntry
from egoqa.harness.runs.layout import checksum
from kit.commands import HEAVY, call, flags, without
from kit.data import edit, write
from kit.servers import OpenAIServer
from kit.servers_base import error

RECORDINGS = Path(__file__).parents[1] / "recordings"
USER, METHOD = "zelda", "debate:Debate"
TRUST = ("--trust", METHOD)
DEBATE = '''"""See https://platform.openai.com/docs/guides, and try it with --base-url http://localhost:8000/v1."""
from dataclasses import dataclass

from egoqa.api import Method, say
from wording import ASK


@dataclass
class Debate(Method):
    drafts: int = 1
    hint: str = "a/b"

    def request(self, prefix, sample, prompts):
        ask = say("user", *prompts.media(sample), f"{ASK} {self.hint}")
        seen = yield [prompts.using(temperature=0.7).request((), ask)] * self.drafts
        return prompts.request(prefix.messages, prompts.question(sample, lead=seen[-1].text))
'''
NO_NETWORK = "import socket; socket.socket.connect = None"


@pytest.fixture(autouse=True)
def author(monkeypatch, importing, without_metrics):
    monkeypatch.setenv("LOGNAME", USER)
    Path("debate.py").write_text(DEBATE)
    Path("wording.py").write_text('ASK = "Describe it."\n')
    yield
    for name in ("debate", "wording", "majority", "lenient", "kitchen_task", "notes_method", "paired", "looking"):
        sys.modules.pop(name, None)


@pytest.fixture
def paper(run, egoqa):
    """A pack of one run of a user's method, and one of egoqa's."""
    run(method=METHOD, out="runs/debate", limit=3), run(out="runs/plain", limit=3)
    egoqa("pack", "runs")


def files(path="paper.zip"):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def text(path="paper.zip"):
    return "\n".join(f"{name}\n{content}" for name, content in files(path).items())


def rezip(changes, careful=True):
    """With `careful`, every checksum is made to fit. A file whose text is None is removed."""
    before = files()
    after = {name: content for name, content in (before | changes).items() if content is not None}
    for name in changes if careful else ():
        if name.endswith("records.jsonl"):
            header = name.replace("records.jsonl", "run.json")
            after[header] = after[header].replace(checksum(before[name]), checksum(after[name]))
    if careful:
        sums = {name: hashlib.sha256(one.encode()).hexdigest() for name, one in after.items() if name != "pack.json"}
        after["pack.json"] = json.dumps({"format": 1, "files": sums})
    with zipfile.ZipFile("paper.zip", "w") as archive:
        for name, content in after.items():
            archive.writestr(name, content)


def first_row_edited(name, change):
    first, *rest = files()[name].splitlines(keepends=True)
    change(row := json.loads(first))
    return {name: "".join([json.dumps(row) + "\n", *rest])}


def results(*trust):
    return {row["name"]: row["result"] for row in api.replay_all("paper.zip", trust=trust)["runs"]}


def last_line(result):
    return result.stdout.splitlines()[-1]


def compared(egoqa, source, *more):
    return egoqa("compare", source, *more).stdout


def test_an_ablation_over_seeds_verifies_on_a_bare_machine(run, egoqa, server, tmp_path):
    for seed in (0, 1):
        run(seed=seed, temperature=0.5, limit=4)
        for drafts in (1, 2):
            for hint in ("a/b", "and /or/ https://example.org/x"):
                options = [f"drafts={drafts}", f"hint={hint}"]
                run(method=METHOD, method_option=options, seed=seed, temperature=0.5, limit=4)
    made = egoqa("pack", "runs", *TRUST)
    assert last_line(made) == "10 of 10 runs verified" and "Code: debate.py, wording.py." in made.stdout
    assert "4 questions (examples included), the reference answers of 4" in made.stdout
    for private in (server.root.removeprefix("http://"), "127.0.0.1", str(tmp_path), USER):
        assert private not in text()
    assert '"hint=a/b"' in text() and '"hint=and /or/ https://example.org/x"' in text()
    assert compared(egoqa, "paper.zip") == compared(egoqa, "runs") and "(2 seeds)" in compared(egoqa, "runs")

    call("pack", "runs", "--out", "again.zip", env=os.environ | {"PYTHONHASHSEED": "7"})
    assert Path("again.zip").read_bytes() == Path("paper.zip").read_bytes()

    (review := tmp_path / "review").mkdir()
    shutil.move("paper.zip", review)
    for folder in ("runs", "data", "cache", "state"):
        shutil.rmtree(folder)
    replayed = call("replay", "paper.zip", *TRUST, prelude=f"{without(*HEAVY)}; {NO_NETWORK}", cwd=review)
    assert last_line(replayed) == "10 of 10 runs verified" and os.listdir(review) == ["paper.zip"]


def test_no_code_runs_without_trust(run, egoqa, tmp_path):
    Path("wording.py").write_text(f'open({str(tmp_path / "ran")!r}, "w").close()\nASK = "Describe it."\n')
    run(method=METHOD, out="runs/debate", limit=2), run(out="runs/plain", limit=2)
    Path("ran").unlink()
    call("pack", "runs", "--allow", "/")
    replayed = call("replay", "paper.zip", status=1)
    assert last_line(replayed) == "1 of 2 runs verified" and "not checked" in replayed.stdout
    assert f"egoqa replay paper.zip --trust {METHOD}" in replayed.stdout
    assert "--trust" in call("replay", "paper.zip/debate", status=1).stderr
    call("replay", "paper.zip", "--trust", "other:Method", status=1)
    call("compare", "paper.zip"), call("view", "paper.zip"), call("show", "paper.zip/debate", "1")
    assert not Path("ran").exists()
    call("replay", "paper.zip", *TRUST)
    assert Path("ran").exists()


def test_the_packs_code_is_used_and_not_the_reviewers(paper):
    Path("wording.py").write_text('ASK = "Something else."\n')
    before, folder = sys.modules["debate"], os.getcwd()
    assert results(METHOD) == {"debate": "verified", "plain": "verified"}
    assert sys.modules["debate"] is before and os.getcwd() == folder


def test_dialogues_judges_and_helpers_on_several_servers(run, egoqa, server, data):
    server.version = f"/home/{USER}/weights/model.gguf"
    server.models = [{"id": "stand-in", "root": f"/scratch/{USER}/My Models/tuned", "owned_by": USER}]
    with OpenAIServer(lambda body: '{"pred": "yes", "score": 4}') as other:
        run(method="rd", out=f"runs/{USER}-rd")
        run(method="rd", dialogues=f"runs/{USER}-rd", base_url=other.url, out="runs/borrowed", limit=2)
        run("egocross-open", judge=f"openai/judge@{other.url}", out="runs/judged", limit=3)
        run(method="verify", reader=f"openai/reader@{other.url}", out="runs/verified", limit=2)
    assert last_line(egoqa("pack", "runs")) == "4 of 4 runs verified"
    for private in ("127.0.0.1", USER, "scratch", "My Models"):
        assert private not in text()
    assert last_line(egoqa("replay", "paper.zip", "--data", data)) == "4 of 4 runs verified"
    for name in ("judged", "borrowed"):
        packed, own = (api.summarize(api.read_run(f"{home}/{name}")) for home in ("paper.zip", "runs"))
        assert (packed["measures"], packed["tokens"], packed["usd"]) == (own["measures"], own["tokens"], own["usd"])


def test_a_suite_keeps_its_names_order_and_seeds(egoqa, options):
    Path("mine.toml").write_text(
        f'[settings]\ntask = "egocross"\nmodel = "{options.pop("model")}"\nlimit = 4\ntemperature = 0.5\n'
        '[[rows]]\nname = "With examples"\nmethod = "icl"\nseed = [0, 1]\n[[rows]]\nname = "Plain"\n'
    )
    egoqa("suite", "mine.toml", *flags(options), "--out", "suite")
    assert last_line(egoqa("replay", "suite")) == last_line(egoqa("pack", "suite")) == "3 of 3 runs verified"
    for more in ((), ("--baseline", "Plain"), ("--no-fold-seeds",)):
        assert compared(egoqa, "paper.zip", *more) == compared(egoqa, "suite", *more)


def test_predictions_and_a_benchmark_file(run, egoqa, data, tmp_path):
    write(tmp_path / f"{USER}.json", dict.fromkeys(map(str, range(1, 9)), "A"))
    api.score(tmp_path / f"{USER}.json", data=data, out="runs/predicted")
    clip = str(next(data.rglob("*.jpg")).parent)
    row = {"id": 1, "clip": clip, "question": "Which?", "options": ["one", "two"], "answer": "A"}
    questions = write(tmp_path / "bench/questions.json", [row])
    Path("bench/mine.toml").write_text(f'test = "{questions}"\n[prompts]\nsystem = "Be brief. {{reply_format}}"\n')
    run(str(tmp_path / "bench/mine.toml"), data=None, out="runs/own")
    egoqa("pack", "runs")
    shutil.rmtree("bench")
    assert results() == {"own": "verified", "predicted": "verified"}
    assert USER not in text() and str(tmp_path) not in text()


def test_a_local_model_and_adapter(run, egoqa, tmp_path):
    pytest.importorskip("peft")
    for name in ("tiny", "adapter"):
        shutil.copytree(RECORDINGS / "format-1-plugins" / name, tmp_path / "my models" / name)
    model = {"model": f"hf/{tmp_path}/my models/tiny", "base_url": None, "max_tokens": 2, "limit": 1, "max_frames": 1}
    run(**model), run(**model, adapter=tmp_path / "my models/adapter")
    assert last_line(egoqa("pack", "runs")) == "2 of 2 runs verified"
    assert tmp_path.name not in text() and "my models" not in text()
    assert "hf//folder-1/tiny" in text() and "adapter" in compared(egoqa, "paper.zip")


@pytest.mark.parametrize("recording", sorted(folder.name for folder in RECORDINGS.glob("format-*")))
def test_runs_of_every_release(recording, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RECORDINGS / recording, Path(recording).absolute()))
    trust = ["majority:Majority", "lenient:Lenient", "lenient:Twice", "kitchen_task:Kitchen", "notes_method:Notes"]
    trust += ["paired:Paired", "looking:Look"]
    own = api.replay_all(".", trust=trust)
    api.pack(".", trust=trust)
    packed = api.replay_all("paper.zip", trust=trust)
    assert {row["result"] for row in own["runs"]} <= {"verified", "incomplete"} and "127.0.0.1" not in text()
    assert [row | {"name": ""} for row in packed["runs"]] == [row | {"name": ""} for row in own["runs"]]


def test_an_incomplete_run_is_packed_without_the_servers_words_and_not_verified(run, egoqa, server):
    server.chat = lambda body: error(400, "the account of Hyrule University is over its limit")
    run(out="runs/failed", limit=1, revision="v1")
    assert "Hyrule" in Path("runs/failed/records.jsonl").read_text()
    assert last_line(egoqa("pack", "runs")) == "0 of 1 run verified" and "Hyrule" not in text()
    assert results() == {"failed": "incomplete"}


def test_ordinary_text_is_not_refused(run, egoqa, server, monkeypatch):
    monkeypatch.setenv("LOGNAME", "mark")
    server.reply = lambda body: (
        "I mark work/home/school, /media/clip.mp4 and https://api.openai.com/v1 at /var/ 3:4.\n/tmp/ Final Answer: A"
    )
    run(method=METHOD, method_option=["hint=mark it"], limit=2)
    made = egoqa("pack", "runs", *TRUST)
    assert last_line(made) == "1 of 1 run verified" and '"hint=mark it"' in text()
    assert "Check that 'mark' does not identify you" in made.stdout


@pytest.mark.parametrize(
    "private",
    ["/home/someone", "HERE", "http://gpu7.lab:8000", "http://10.1.2.3", "sk-" + "a1" * 20, "opensesame-1234"],
)
def test_what_is_private_in_code_is_refused_unless_allowed(private, run, egoqa, monkeypatch, tmp_path):
    monkeypatch.setenv("LAB_TOKEN", "opensesame-1234")
    private = private.replace("HERE", str(tmp_path))
    Path("wording.py").write_text(f'ASK = "Describe it."  # {private}\n')
    run(method=METHOD, limit=1)
    refused = egoqa("pack", "runs", status=1).stderr
    assert "code/wording.py: has " in refused and "a1a1" not in refused and "sesame" not in refused
    assert not list(Path().glob("*.zip*"))
    egoqa("pack", "runs", "--allow", private)


def test_a_file_that_the_method_reads(run, egoqa):
    Path("wording.py").write_text('ASK = open("ask.txt").read()\n')
    Path("ask.txt").write_text("Describe it.")
    run(method=METHOD, limit=1)
    assert "--include" in egoqa("pack", "runs", *TRUST, status=1).stderr
    assert last_line(egoqa("pack", "runs", *TRUST, "--include", "ask.txt")) == "1 of 1 run verified"


def test_changed_code_and_edited_runs_are_not_packed(paper, egoqa):
    before = Path("paper.zip").read_bytes()
    Path("wording.py").write_text('ASK = "Something else."\n')
    assert "wording.py has changed since the run was made" in egoqa("pack", "runs", status=1).stderr
    records = Path("runs/plain/records.jsonl")
    records.write_text(records.read_text().replace('"support":0', '"support":1'))
    assert "was edited" in egoqa("pack", "runs/plain", status=1).stderr
    assert Path("paper.zip").read_bytes() == before


@pytest.mark.parametrize(
    ("changes", "fate"),
    [({"README.md": "Hello"}, "edited"), ({"code/wording.py": None}, "removed"), ({"code/json.py": ""}, "added")],
)
def test_an_edited_zip_fails(changes, fate, paper, egoqa):
    rezip(changes, careful=False)
    for command in ("replay", "compare"):
        assert f"{min(changes)} was {fate} after it was packed" in egoqa(command, "paper.zip", status=1).stderr


def other_letter(letter):
    return "B" if letter == "A" else "A"


def forge_record(row):
    row["prediction"] = row["trials"][0]["shown"] = other_letter(row["prediction"])
    row["correct"] = row["prediction"] == row["answer"]


def forge_reply(row):
    row["response"]["text"] = f"Final Answer: {other_letter(row['response']['text'][-1])}"
    row["seal"] = CacheEntry.of(row["key"], {k: v for k, v in row.items() if k not in ("key", "seal")}).seal


@pytest.mark.parametrize(("file", "change"), [("records.jsonl", forge_record), ("calls.jsonl", forge_reply)])
def test_an_edit_fails_although_every_checksum_fits(file, change, paper, egoqa):
    rezip(first_row_edited(f"runs/plain/{file}", change))
    assert results(METHOD) == {"debate": "verified", "plain": "failed"}
    replayed = egoqa("replay", "paper.zip", *TRUST, status=1)
    assert last_line(replayed) == "1 of 2 runs verified" and "plain: question 1" in replayed.stdout


def test_an_edited_reading_of_an_unclear_reply_fails(run, egoqa, server):
    server.reply = lambda body: "It could be A or B."
    run(out="runs/unclear", limit=2)
    egoqa("pack", "runs")

    def forge(row):
        row |= {"status": "answered", "prediction": "A", "correct": True}
        row["trials"][0]["shown"] = "A"

    rezip(first_row_edited("runs/unclear/records.jsonl", forge))
    assert results() == {"unclear": "failed"}


def test_an_edited_verdict_fails(run, egoqa, server):
    server.reply = lambda body: '{"pred": "no", "score": 1}'
    run("egocross-open", judge="openai/judge", out="runs/judged", limit=2)
    egoqa("pack", "runs")
    forged = first_row_edited("runs/judged/records.jsonl", lambda row: row["verdicts"]["openai/judge"].update(score=5))
    rezip(forged)
    assert results() == {"judged": "failed"}
    header = json.loads(files()["runs/judged/run.json"])
    rezip({"runs/judged/run.json": json.dumps(header | {"versions": {}})})
    remark = api.replay_all("paper.zip")["runs"][0]["remark"]
    assert "Another egoqa made it" in remark and "today" in remark


def test_edited_or_missing_code_and_runs_fail_although_the_manifest_fits(paper):
    rezip({"code/wording.py": 'ASK = "Describe it."  # more\n'})
    assert results() == results(METHOD) == {"debate": "failed", "plain": "verified"}
    rezip({"code/wording.py": None, "code/debate.py": None, "runs/plain/run.json": None})
    Path("debate.py").unlink(), sys.modules.pop("debate")
    assert results(METHOD) == {"debate": "failed", "plain": "failed"}


def test_data_shows_other_reference_answers(paper, data):
    edit(
        data / "egocross_testbed/egocross_testbed_answers.json",
        lambda rows: rows[0].update(correct_option_letter="D", answer_text="yellow"),
    )
    assert api.replay_all("paper.zip", data="data", trust=[METHOD])["verified"] == 0


def test_what_is_no_pack_gets_a_plain_error(paper, egoqa, monkeypatch):
    whole = Path("paper.zip").read_bytes()
    Path("cut.zip").write_bytes(whole[: len(whole) // 2])
    Path("garbled.zip").write_bytes(whole[:100] + bytes(50) + whole[150:])
    shutil.make_archive("foreign", "zip", "runs")
    for name, cause in [("cut", "cut short"), ("garbled", "damaged"), ("foreign", "not a zip that `egoqa pack` wrote")]:
        assert cause in egoqa("replay", f"{name}.zip", status=1).stderr
    assert "cut short" in egoqa("compare", "cut.zip", status=1).stderr
    assert "absent.zip" in egoqa("replay", "absent.zip", status=1).stderr
    for command in ("replay", "show", "compare"):
        refused = egoqa(command, "paper.zip/absent", status=1).stderr
        assert "paper.zip" in refused and "egoqa-pack-" not in refused
    rezip({"pack.json": '{"format": 2}'}, careful=False)
    assert "upgrade egoqa" in egoqa("replay", "paper.zip", status=1).stderr
    monkeypatch.setattr("egoqa.harness.core.limits.PACK_FILES", 3)
    rezip({})
    assert "over 3 files" in egoqa("replay", "paper.zip", status=1).stderr


def test_other_commands_read_a_pack_and_none_writes_to_it(paper, egoqa):
    assert egoqa("show", "paper.zip/debate", "1").stdout == egoqa("show", "runs/debate", "1").stdout
    assert egoqa("replay", "paper.zip/plain").stdout == egoqa("replay", "runs/plain").stdout
    assert "name one run" in egoqa("show", "paper.zip", status=1).stderr
    assert compared(egoqa, "paper.zip", "--baseline", "debate") == compared(egoqa, "runs", "--baseline", "debate")
    assert json.loads(egoqa("replay", "paper.zip", *TRUST, "--json").stdout)["ok"]
    egoqa("view", "paper.zip", "--data", "data")
    assert "egoqa-pack-" not in Path("report.html").read_text()
    for source in ("paper.zip", "paper.zip/plain", api.read_run("paper.zip/plain").folder):
        assert "cannot be changed" in egoqa("score", source, status=1).stderr


def test_a_figure_from_a_pack(paper, egoqa):
    for source in ("paper.zip", "runs"):
        egoqa("figure", source, "--chart", "domain", "--out", f"{source}.svg")
    assert Path("paper.zip.svg").read_text() == Path("runs.svg").read_text()


def test_an_unzipped_pack_replays_with_its_code(paper, egoqa):
    shutil.unpack_archive("paper.zip", "unzipped")
    Path("debate.py").unlink()
    assert last_line(egoqa("replay", "unzipped", *TRUST)) == "2 of 2 runs verified"


def test_a_packs_runs_are_listed_by_the_names_that_commands_take(paper, egoqa):
    for command in ("runs", "compare"):
        found = json.loads(egoqa(command, "paper.zip", "--json").stdout)["runs"]
        assert {run["folder"] for run in found} == {"paper.zip/debate", "paper.zip/plain"}
    assert "plain" in egoqa("runs", "paper.zip").stdout
    assert "unknown" not in egoqa("replay", "paper.zip", status=1).stdout
