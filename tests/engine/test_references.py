"""A run's references change only on request, and its records cannot be edited unnoticed."""

import json
from pathlib import Path

import pytest

from egoqa import api
from kit.commands import flags, prompt_text
from kit.data import OPTIONS, edit


@pytest.fixture
def answers(data, server):
    server.reply = lambda body: "Final Answer: B"
    return data / "egocross_testbed/egocross_testbed_answers.json"


def all_b(rows):
    return [row | {"correct_option_letter": "B", "answer_text": OPTIONS[1]} for row in rows]


def test_changed_references_are_refused_until_asked_for_and_then_always_shown(run, options, answers, data, egoqa):
    assert api.summarize(run(out="run"))["accuracy"] == 2 / 8
    original = answers.read_text()
    edit(answers, all_b)
    for again in (lambda: run(out="run"), lambda: api.score("run", data=data)):
        with pytest.raises(api.EgoqaError, match=r"other reference answers .* 6 questions .*--update-answers"):
            again()
    assert api.summarize(api.read_run("run"))["accuracy"] == 2 / 8

    assert api.score("run", data=data, update_answers=True).header.replaced_answers["1"] == ["A"]
    for command in (["run", "egocross", *flags(options), "--out", "run"], ["replay", "run"], ["score", "run"]):
        printed = " ".join(egoqa(*command).stdout.split())
        assert "ANSWERS REPLACED" in printed and "(6 references replaced)" in printed
        assert egoqa(*command, "--details").stdout.count("(6 references replaced)") > 2
    answers.write_text(original)
    assert run(out="run", update_answers=True).header.replaced_answers == {}


def test_a_replaced_detailed_reference_stays_on_record(run, answers, data, without_metrics):
    run("egocross-open", out="run")
    edit(answers, lambda rows: [row | {"detailed_answer": "Anything will do."} for row in rows])
    assert len(api.score("run", data=data, update_answers=True).header.replaced_answers) == 8
    assert len(api.score("run", data=data).header.replaced_answers) == 8


def test_replay_checks_a_run_against_the_dataset_and_writes_nothing(run, answers, data, egoqa):
    run(out="run")
    before = Path("run/samples.jsonl").read_bytes()
    assert "agrees with" in egoqa("replay", "run", "--data", data).stderr
    edit(answers, all_b)
    assert "other reference answers for 6 questions" in egoqa("replay", "run", "--data", data, status=1).stderr
    answers.unlink()
    assert "no answers with which to check" in egoqa("replay", "run", "--data", data, status=1).stderr
    assert Path("run/samples.jsonl").read_bytes() == before


def test_references_edited_in_the_folder_are_noticed_and_can_be_restored(run, answers, data, egoqa):
    run(out="run")
    for name in ("samples.jsonl", "records.jsonl"):
        path = Path("run", name)
        path.write_text(path.read_text().replace('"answer":"A"', '"answer":"B"').replace(":false,", ":true,", 1))
    for command in (["replay"], ["score"], ["submit", "--template", data / "template.json"]):
        egoqa(*command, "run", status=1)
    assert api.summarize(api.score("run", data=data, update_answers=True))["accuracy"] == 2 / 8
    assert api.replay("run", data=data).ok


def test_edited_references_are_not_accepted_from_a_dataset_that_has_none(run, answers, data):
    run(out="run")
    path = Path("run/samples.jsonl")
    path.write_text(path.read_text().replace('"answer":"A"', '"answer":"B"'))
    answers.unlink()
    with pytest.raises(api.EgoqaError, match=r"was edited, and .* has no answers for 8 questions"):
        api.score("run", data=data, update_answers=True)


def test_windows_line_ends_are_no_edit(run):
    run(out="run")
    for path in Path("run").glob("*.json*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert api.replay("run").ok


def test_the_labelled_questions_are_scored_and_counted(data, server, egoqa, options):
    Path("partly.py").write_text(
        "from dataclasses import replace\nfrom egoqa.tasks.egocross import EgoCross\n"
        "class Partly(EgoCross):\n    def load(self, source, split):\n"
        "        return [replace(s, answer=None) if s.id in '145' else s for s in super().load(source, split)]\n"
    )
    server.reply = lambda body: "Final Answer: B"
    summary = json.loads(egoqa("run", "partly:Partly", *flags(options), "--json").stdout)
    assert [summary[name] for name in ("questions", "labelled", "correct", "accuracy")] == [8, 5, 2, 0.4]
    assert summary["groups"]["animal"]["accuracy"] is None
    assert "Only 5 of the 8 questions have an answer" in egoqa("run", "partly:Partly", *flags(options)).stdout


def test_resuming_from_a_folder_fills_a_new_cache(run, server, tmp_path):
    run(method="rd", out="run")
    run(method="rd", out="run", cache=tmp_path / "new")
    assert run(method="rd", out="other", cache=tmp_path / "new").spent.calls == 0


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"not a picture"), Path.unlink])
def test_a_damaged_frame_stops_the_run_unless_its_question_may_be_skipped(run, data, server, damage, egoqa):
    frame = next(data.glob("egocross_testbed/**/q3/frame_00001.jpg"))
    whole = frame.read_bytes()
    damage(frame)
    with pytest.raises(api.EgoqaError, match=r"(?s)question 3.*--skip-damaged"):
        run()
    assert server.calls == 0
    made = run(skip_damaged=True, out="run")
    ((name, cause),) = [(record.id, record.error) for record in made.records if record.status == "error"]
    assert (name, cause.partition(":")[0], made.complete, server.calls) == ("3", "frame_00001.jpg", False, 7)
    assert not any("jump 3" in prompt_text(body) for body in server.bodies)
    assert api.replay("run").differences == []
    assert "1 question was skipped" in egoqa("score", "run", status=1).stderr
    frame.write_bytes(whole)
    with pytest.raises(api.EgoqaError, match=r"files that were damaged.*Choose another --out"):
        run(out="run")
    assert run().spent.calls == 1
