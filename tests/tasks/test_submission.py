"""Leaderboard files: writing ours, and scoring anyone's."""

import json
import zipfile
from pathlib import Path

import pytest

from egoqa import api
from kit.commands import prompt_text
from kit.data import edit, write
from kit.servers import error


def submitted(path="submission.zip"):
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["predictions.json"]
        return json.loads(archive.read("predictions.json"))


def test_unanswered_questions_stay_blank_unless_a_filler_is_asked_for(run, server, data, egoqa):
    server.reply = lambda body: "No idea." if "clip 2?" in prompt_text(body) else "C"
    run(out="run")
    arguments = ["submit", "run", "--template", data / "template.json"]
    assert "left blank: 2" in egoqa(*arguments).stderr
    assert [row["answer"] for row in submitted()] == ["C", "", *"CCCCCC"]
    assert "filled with B: 2" in egoqa(*arguments, "--filler", "b").stderr
    assert submitted()[1] == {"id": 2, "question_id": "ENIGMA_q2", "dataset": "ENIGMA", "answer": "B"}


def test_missing_and_failed_questions_are_refused_unless_allowed(run, server, data, egoqa):
    server.fault = lambda number, body: error(400) if "clip 2?" in prompt_text(body) else None
    run(out="run", limit=7)
    arguments = ["submit", "run", "--template", data / "template.json"]
    assert "2 of 8 questions are missing or failed (2, 8)" in egoqa(*arguments, status=1).stderr
    assert not Path("submission.zip").exists()
    egoqa(*arguments, "--allow-missing")
    assert [row["id"] for row in submitted() if not row["answer"]] == [2, 8]


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"split": "support"}, list, "takes egocross's test split"),
        ({"shuffles": 2}, list, "several predictions"),
        ({}, lambda rows: rows[1:], r"no row.* ids of the run \(1\)"),
        ({}, lambda rows: [*rows, rows[0]], "id 1 is repeated"),
        (
            {},
            lambda rows: [row | {"id": 9 - row["id"]} for row in rows],
            r"one of another dataset.* \(1, 2, 3, \.\.\.\)",
        ),
        ({}, lambda rows: [{"id": 1}], "is this the template"),
    ],
)
def test_a_run_and_a_template_must_belong_together(run, data, settings, change, message):
    run(out="run", **settings)
    edit(data / "template.json", change)
    with pytest.raises(api.EgoqaError, match=message):
        api.submit("run", data / "template.json", "submission.zip")


def zipped(path, rows, name="predictions.json"):
    with zipfile.ZipFile(path := path.with_suffix(".zip"), "w") as archive:
        archive.writestr(name, json.dumps(rows))
    return path


def raw(path, text):
    path.write_bytes(text.encode())
    return path


FORMS = {
    "template": write,
    "by question_id": lambda path, rows: write(path, {row["question_id"]: row["answer"] for row in rows}),
    "by id": lambda path, rows: write(path, {row["id"]: row["answer"] for row in rows}),
    "zip": zipped,
    "zipped folder": lambda path, rows: zipped(path, rows, "mine/predictions.json"),
    "BOM and CRLF": lambda path, rows: raw(path, "\ufeff" + json.dumps(rows, indent=1).replace("\n", "\r\n")),
    "jsonl": lambda path, rows: raw(path.with_suffix(".jsonl"), "\n".join(map(json.dumps, rows))),
    "typed": lambda path, rows: write(
        path, [{"answer": f" {r['answer'].lower()} ", "id": str(r["id"])} for r in rows[::-1]]
    ),
    "a row twice": lambda path, rows: write(path, [*rows, rows[0]]),
}


@pytest.fixture
def rows(data):
    """Five right, two wrong and one blank."""
    template = json.loads((data / "template.json").read_text())
    return [row | {"answer": answer} for row, answer in zip(template, [*"ABBCCAA", ""], strict=True)]


@pytest.mark.parametrize("form", FORMS)
def test_predictions_are_scored_in_every_form(rows, data, egoqa, tmp_path, form):
    summary = json.loads(egoqa("score", FORMS[form](tmp_path / "p.json", rows), "--data", data, "--json").stdout)
    assert (summary["n"], summary["correct"], summary["status"]["unparsed"], summary["usd"]) == (8, 5, 1, None)


def test_missing_ids_count_as_wrong_and_fail_the_command(rows, data, egoqa, tmp_path):
    path = write(tmp_path / "p.json", rows[1:])
    summary = json.loads(egoqa("score", path, "--data", data, "--json", status=1).stdout)
    assert (summary["n"], summary["correct"]) == (8, 4)
    assert "question 1: p.json has no row for it" in summary["remarks"][1]
    assert api.score(path, data=data, domain="industry").complete


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"id": 99, "answer": "A"}]', "unknown id '99'"),
        ('[{"id": 1, "answer": "A"}, {"id": "1", "answer": "B"}]', "id 1 is repeated with different predictions"),
        ('{"EgoPet_q1": "A", "EgoPet_q1": "B"}', "'EgoPet_q1' is repeated with different values"),
        ('[{"id": 1, "question_id": "ENIGMA_q2", "answer": "A"}]', "id 1 is EgoPet_q1 in the dataset"),
        ('[{"id": 1, "answer": ["A"]}]', "must be text"),
        ('[{"answer": "A"}]', "row 1: it needs"),
        ('[{"id": 1}]', "found no column of predictions"),
        ('[{"id": 1, "answer": "A", "model_answer": "B"}]', "beside `model_answer`, `answer` may be the reference"),
        ('[{"id": 1, "answer": "A", "generated_text": "B"}]', "beside `generated_text`"),
        ('[{"id": 1, "answer": "A", "reason": "", "letter": "B"}]', "beside `letter`"),
        ("[]", "holds no predictions"),
        ("PK but no zip", "cannot read the zip"),
    ],
)
def test_ambiguous_predictions_are_named(data, tmp_path, text, message):
    with pytest.raises(api.EgoqaError, match="p.json: .*" + message):
        api.score(raw(tmp_path / "p.json", text), data=data)


def test_a_reference_column_is_never_taken_for_the_predictions(rows, data, tmp_path):
    rows[1]["pred"] = "B"
    summary = api.summarize(api.score(write(tmp_path / "p.json", rows), data=data))
    assert (summary["correct"], summary["status"]["error"]) == (1, 7)
    assert api.summarize(api.score(tmp_path / "p.json", data=data, column="answer"))["correct"] == 5


def test_asides_and_measurements_beside_the_predictions_do_no_harm(rows, data, tmp_path):
    path = write(tmp_path / "p.json", [row | {"reason": "I saw it.", "latency": 0.37} for row in rows])
    assert api.summarize(api.score(path, data=data))["correct"] == 5
