"""Defaults lie under what the user gave, and an option without effect is named and left out."""

import json
import sys
from pathlib import Path

import pytest

from egoqa import api, suites
from egoqa.cache.store import Store
from egoqa.harness.core.options import option
from egoqa.harness.models.cached import CachedModel
from egoqa.harness.models.hosted.spec import HostedSpec
from egoqa.harness.models.resolver import provider_for
from egoqa.suites.planning import plan_suite
from kit.commands import flags, prompt_text
from kit.training import Listener

TASK = """
from egoqa.api import load_task


class Own(type(load_task("{base}"))):
    name = "own"
    defaults = {defaults}
"""


@pytest.fixture
def own(monkeypatch):
    """The name of a task with these defaults."""
    monkeypatch.setattr(sys, "path", [*sys.path])

    def write(base="egocross", **defaults):
        Path("own_defaults.py").write_text(TASK.format(base=base, defaults=defaults))
        return "own_defaults:Own"

    yield write
    sys.modules.pop("own_defaults", None)


@pytest.mark.parametrize(
    ("used", "idle", "named"),
    [
        ({}, {"workers": 2, "reuse": False}, "--no-reuse, --workers (openai/ models do not take that)"),
        ({}, {"support_frames": 0, "shuffle_support": True}, "--shuffle-support, --support-frames (zero-shot shows no"),
        ({"method": "icl"}, {"dialogue_tokens": 5, "dialogues": "x"}, "--dialogues, --dialogue-tokens (icl builds no"),
        ({}, {"judge": "gemini/j", "api_key_env": "gemini/j=J"}, "--judge (egocross is multiple-choice); --api-key"),
        ({"task": "egocross-open"}, {"vote": 2, "reader": "openai/r"}, "--vote, --reader (egocross-open has no"),
        ({"video": "none"}, {"frames_by": "question"}, "--frames-by (--video none shows no frames)"),
        ({}, {"frames_model": "embed/other"}, "--frames-model (there is no --frames-by question)"),
        ({"method": "pairwise"}, {"vote": 4}, "--vote (the method pairwise has no use for that)"),
    ],
)
def test_an_idle_option_is_named_in_one_line_and_makes_the_same_run(run, without_metrics, used, idle, named):
    plain, listener = run(**used, limit=2), Listener()
    again = run(**used, **idle, limit=2, out="again", watcher=listener)
    assert [note.startswith(f"Not used: {named}") for note in listener.notes] == [True]
    assert (again.header, again.spent.calls) == (plain.header, 0)


def test_one_command_line_serves_every_method(egoqa, options):
    for method, frames in (("zero-shot", 5), ("icl", 2), ("rd", 2)):
        printed = egoqa("run", "egocross", *flags(options), "--support-frames", 2, "--method", method, "--json")
        assert json.loads(printed.stdout)["settings"]["support_frames"] == frames
        assert ("Not used: --support-frames" in printed.stderr) == (method == "zero-shot")


def test_options_for_building_are_idle_beside_borrowed_dialogues(run):
    run(method="rd", out="first")
    made = run(method="rd", dialogues="first", reflection_tokens=9, dialogue_tokens=9999, watcher=(heard := Listener()))
    assert heard.notes == ["Not used: --reflection-tokens (the dialogues are built already)."]
    assert (made.header.settings["reflection_tokens"], made.header.settings["dialogue_tokens"]) == (None, 9999)


def test_scoring_names_the_options_of_a_judge_that_it_has_no_use_for(run):
    api.score(run().folder, judge="openai/j", concurrency=2, watcher=(heard := Listener()))
    assert heard.notes == ["Not used: --judge (egocross is multiple-choice); --concurrency (no model takes that)."]


def test_a_tasks_defaults_hold_for_every_option_until_the_user_gives_one(run, server, own):
    task = own(timestamps="all", answer_by="logprobs", method="rd", dialogue_keep="reflections", seed=3, limit=2)
    made, wanted = run(task), api.load_task(task).defaults
    assert {name: made.header.settings[name] for name in wanted} == wanted
    assert server.bodies[-1]["logprobs"] and server.bodies[-1]["seed"] == 3 and made.dialogues
    assert api.replay(made.folder, trust=[task]).ok
    stamped = prompt_text(server.bodies[-1])

    usual = {"timestamps": "temporal", "answer_by": "text", "method": "zero-shot", "seed": 0}
    made = run(task, **usual, watcher=(heard := Listener()))
    assert {name: made.header.settings[name] for name in usual} == usual
    assert "logprobs" not in server.bodies[-1] and prompt_text(server.bodies[-1]) != stamped
    assert "--timestamps temporal" in made.header.command and not heard.notes


def test_a_suite_tells_a_tasks_default_from_the_usual_one(options, own):
    rows = '[[rows]]\nname = "theirs"\n[[rows]]\nname = "usual"\ntimestamps = "temporal"\n'
    task, model = own(timestamps="all"), options.pop("model")
    Path("s.toml").write_text(f'[settings]\ntask = "{task}"\nmodel = "{model}"\n{rows}')
    result = suites.run_suite("s.toml", **options)
    folders = sorted(Path(result["folder"]).glob("*--*"))
    assert [api.read_run(folder).header.settings["timestamps"] for folder in folders] == ["all", "temporal"]
    assert "one and the same run" not in json.dumps(result)


def test_an_open_task_takes_its_judge_from_its_defaults_but_no_letters(run, server, own, without_metrics):
    server.reply = lambda body: '{"correct": true, "score": 5}'
    made = run(own("egocross-open", answer_by="logprobs", judge="openai/stand-in"), limit=1)
    assert (made.header.settings["answer_by"], [*made.records[0].verdicts]) == ("text", ["openai/stand-in"])


def test_a_mistake_in_a_tasks_defaults_names_the_task(run, own):
    with pytest.raises(api.EgoqaError, match="defaults of the task own_defaults:Own: --timestamps must be one of"):
        run(own(timestamps="every"))


def test_a_method_reads_any_setting_by_its_name(run):
    class Curious(api.Method):
        def check_run(self, task, settings):
            raise api.EgoqaError(f"{settings.dialogue_keep} {settings.concurrency} {settings.timeout}")

    with pytest.raises(api.EgoqaError, match=r"exchanges 3 300\.0"):
        run(method=Curious(), concurrency=3)


def test_a_recorded_option_of_a_provider_keeps_its_replies_apart(server, tmp_path):
    class Spec(HostedSpec):
        top_p = option(float, "Changes replies.")

    def model(online=True, **values):
        provider = provider_for("openai/stand-in", base_url=server.url)
        provider.spec = Spec.of(provider.spec).replace(**values)
        with Store(tmp_path / "cache") as store:
            return CachedModel(provider, store, online).identity

    narrow, plain, wide = model(top_p=0.1), model(timeout=1.0), model(top_p=0.9)
    assert narrow != plain != wide != narrow and plain == model()
    assert (model(False, top_p=0.1), model(False)) == (narrow, plain)


def test_an_open_task_has_no_shuffles_but_a_run_that_began_with_them_resumes(run, own, without_metrics, monkeypatch):
    task = own("egocross-open", shuffles=3)
    assert [len(run(task, shuffles=shuffles, limit=1).records) for shuffles in (None, 0, 2)] == [1, 1, 1]
    with monkeypatch.context() as released:
        released.setattr("egoqa.harness.engine.resolving.idle_on", lambda task: {})
        earlier = run(task, limit=1, out="earlier")
    assert len(earlier.records) == 3 and run(task, limit=1, out="earlier").records == earlier.records


@pytest.mark.parametrize(
    "defaults", [{"api_key_env": "LAB_KEY"}, {"yes": True}, {"judge": "openai/j@http://127.0.0.1:1"}]
)
def test_a_task_cannot_choose_a_server_or_agree_to_spend(run, server, own, defaults):
    with pytest.raises(api.EgoqaError, match="only the user can give"):
        run(own(**defaults))
    assert server.calls == 0


def test_an_address_that_a_hosted_model_would_not_use_is_refused(run, options, monkeypatch):
    monkeypatch.setattr(type(provider_for("openai/x")), "options", frozenset())
    with pytest.raises(api.EgoqaError, match="takes no --base-url"):
        run()
    Path("s.toml").write_text(f'[settings]\ntask = "egocross"\nmodel = "{options.pop("model")}"\n')
    monkeypatch.setenv("OPENAI_BASE_URL", options["base_url"])
    with pytest.raises(api.EgoqaError, match="takes no --base-url"):
        suites.run_suite("s.toml", **options)


def test_an_idle_training_option_does_not_make_a_suite_train_again(data):
    Path("s.toml").write_text('[[rows]]\ntask = "egocross"\nmodel = "hf/a/b"\ntrain = { tune = "full" }\n')
    plain, idle = (plan_suite("s.toml", data=data, train_option=given) for given in ({}, {"rank": 8}))
    assert plain.run_settings(plain.rows[0]) == idle.run_settings(idle.rows[0])
    assert (idle.remarks, "train_option" in idle.overrides) == (
        ["--rank applies to none of these rows, so it changes nothing."],
        False,
    )


def test_every_option_of_a_provider_has_a_value_however_the_model_was_named():
    assert (provider_for("metric/sim").spec.device, provider_for("metric/sim").spec.timeout) == (None, 300)


def test_a_tasks_switch_method_options_and_judge_can_be_turned_off(egoqa, run, options, own, without_metrics):
    task = own("egocross-open", method="locate", method_option={"keep": 2}, shuffle_support=True, judge="openai/j")
    assert not run(task, method="icl", judge=[], limit=1).header.judges
    words = ["--method", "icl", "--no-shuffle-support", "--dry-run", "--json"]
    assert json.loads(egoqa("run", task, *flags(options), *words).stdout)["settings"]["shuffle_support"] is False


def test_predictions_are_scored_on_the_tasks_default_questions(run, data, own):
    made = run(task := own(split="support", domain="animal"))
    Path("p.json").write_text(json.dumps({record.id: record.prediction for record in made.records}))
    assert [record.id for record in api.score("p.json", task=task, data=data).records] == [r.id for r in made.records]


def test_a_suite_gets_new_folders_when_an_option_undoes_a_tasks_default(options, own):
    task, model = own(timestamps="all"), options.pop("model")
    Path("s.toml").write_text(f'[settings]\ntask = "{task}"\nmodel = "{model}"\n')
    results = [suites.run_suite("s.toml", **options, **more) for more in ({}, {"timestamps": "temporal", "workers": 2})]
    assert len([*Path(results[0]["folder"]).glob("*--*")]) == 2
    assert results[1]["remarks"] == ["--workers applies to none of these rows, so it changes nothing."]
