"""Runs of 0.1.0 and 0.2.0 that today's egoqa would read or ask differently. The replies are a loopback server's."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from egoqa import api
from egoqa.harness.runs.layout import checksum

RECORDINGS = Path(__file__).parents[1] / "recordings"
FIGURES = {
    f"{folder.name}/{name}": figures
    for folder in sorted(RECORDINGS.glob("format-*-readings"))
    for name, figures in json.loads((folder / "figures.json").read_text()).items()
}
FIRST, SECOND, TRUST = "format-1-readings", "format-2-readings", ["majority:Majority"]


@pytest.fixture(autouse=True)
def released(tmp_path, importing):
    for name in (FIRST, SECOND):
        shutil.copytree(RECORDINGS / name, tmp_path / name)
    shutil.copy(f"{SECOND}/majority.py", ".")
    yield
    sys.modules.pop("majority", None)


def files():
    return {path: path.read_bytes() for path in Path().glob("format-*/**/*.json*")}


def means(summary):
    return {name: measure["mean"] for name, measure in summary["measures"].items()}


def edit_record(folder, number, shown=..., **changes):
    """As a careful forger would: any checksum is made to fit."""
    path, header = Path(folder, "records.jsonl"), Path(folder, "run.json")
    before = path.read_text()
    rows = [json.loads(line) for line in before.splitlines()]
    rows[number - 1] |= changes
    if shown is not ...:
        rows[number - 1]["trials"][0]["shown"] = shown
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    header.write_text(header.read_text().replace(checksum(before), checksum(path.read_text())))


@pytest.mark.parametrize("name", FIGURES)
def test_a_run_replays_with_the_figures_that_its_release_gave(name, egoqa):
    before, replayed = files(), api.replay(name, trust=TRUST)
    assert (replayed.misses, replayed.differences, replayed.ok) == ([], [], True)
    assert replayed.changes and means(api.summarize(replayed.run)) == FIGURES[name]
    assert means(json.loads(egoqa("replay", name, "--trust", *TRUST, "--json").stdout)) == FIGURES[name]
    assert api.compare(name)["complete"] and not api.view(name, frames=False)["incomplete"]
    assert files() == before


def test_replay_gives_both_figures(egoqa):
    found = json.loads(egoqa("replay", f"{FIRST}/choices", "--json").stdout)
    assert (found["accuracy"], found["today"]["accuracy"]) == (5 / 8, 6 / 8)
    printed = " ".join(egoqa("replay", f"{FIRST}/choices").output.split())
    assert "Accuracy is 62.5% as saved, and 75.0% by today's rules" in printed and "no checksums" in printed


def test_a_comparison_reads_all_runs_by_todays_rules_and_says_so(egoqa):
    shutil.copytree(f"{FIRST}/choices", "scored")
    assert "62.5% as saved" in " ".join(api.summarize(api.score("scored"))["remarks"])
    old, new = api.compare([f"{FIRST}/choices", "scored"])["runs"]
    assert old["accuracy"] == new["accuracy"] == 6 / 8
    assert "62.5% as saved" in " ".join(old["remarks"]) and "as saved" not in " ".join(new["remarks"])
    api.view(f"{FIRST}/choices", frames=False, answers=False)
    assert "62.5" not in Path("report.html").read_text()


@pytest.mark.parametrize("folder", [FIRST, SECOND])
@pytest.mark.parametrize(
    ("number", "changes"),
    [
        (4, {"correct": True}),
        (4, {"prediction": "C", "correct": True}),
        (4, {"shown": "C", "prediction": "C", "correct": True}),  # "Final Answer: A"
        (6, {"shown": "D", "prediction": "D", "correct": True, "status": "answered"}),  # "I cannot tell"
        (8, {"shown": None, "prediction": None, "correct": False, "status": "unparsed"}),
        (1, {"reply": "Something else."}),
    ],
)
def test_an_edited_record_is_not_taken_for_an_earlier_reading(folder, number, changes):
    edit_record(f"{folder}/choices", number, **changes)
    assert f"question {number}:" in api.replay(f"{folder}/choices").differences[0]
    with pytest.raises(api.EgoqaError, match="edited"):
        api.compare(f"{folder}/choices")


def test_in_a_run_without_checksums_the_labels_are_checked_too():
    edit_record(f"{FIRST}/choices", 1, domain="surgery")
    assert not api.replay(f"{FIRST}/choices").ok


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("run.json", '"method": "rd"', '"method": "icl"'),
        ("support.jsonl", "clip s0", "clip s9"),
        ("dialogues/*", "The first frame", "No frame"),
        ("calls.jsonl", None, None),
    ],
)
def test_other_edits_are_not_taken_for_a_change_of_egoqas(file, old, new):
    [path] = Path(SECOND, "dialogue").glob(file)
    text = path.read_text()
    path.write_text(text.replace(old, new) if old else text.partition("\n")[2])
    assert path.read_text() != text and not api.replay(f"{SECOND}/dialogue").ok


def test_a_change_to_the_users_own_method_still_fails_the_replay():
    Path("majority.py").write_text(Path("majority.py").read_text().replace("0.7", "0.9"))
    assert "the prompt changed" in api.replay(f"{SECOND}/majority", trust=TRUST).misses[0]


@pytest.mark.parametrize("by_egoqa", [True, False])
def test_a_changed_prompt_of_a_judge_keeps_the_saved_verdicts(run, server, monkeypatch, without_metrics, by_egoqa):
    server.reply = lambda body: '{"correct": true, "score": 5}'
    made = run("egocross-open", limit=2, judge="openai/judge", out="run")
    monkeypatch.setitem(api.load_task("egocross-open").templates, "judge", "Grade this: {case}")
    if by_egoqa:
        header = json.loads(Path("run/run.json").read_text())
        Path("run/run.json").write_text(json.dumps(header | {"versions": {}}))
    assert (api.replay("run").ok, means(api.compare("run")["runs"][0])) == (by_egoqa, means(api.summarize(made)))
    calls = Path("run/calls.jsonl")
    calls.write_text("".join(calls.read_text().splitlines(keepends=True)[:-1]))
    assert not api.replay("run").ok


def test_a_run_of_0_1_that_moved_referring_options_replays_with_no_second_figure():
    for name in ("voted", "shuffled"):
        replayed = api.replay(f"{FIRST}/{name}")
        assert replayed.ok and replayed.today.records == replayed.run.records


def test_removing_the_checksums_does_not_hide_an_edit():
    edit_record(f"{SECOND}/choices", 5, shown=None, prediction=None, correct=False, status="unparsed")
    header = Path(SECOND, "choices/run.json")
    header.write_text(json.dumps(json.loads(header.read_text()) | {"checksums": {}}))
    assert not api.replay(f"{SECOND}/choices").ok


@pytest.mark.parametrize("folder", [FIRST, SECOND])
def test_a_dialogue_cannot_be_removed_with_or_without_its_calls(folder):
    shutil.rmtree(f"{folder}/dialogue/dialogues")
    assert not api.replay(f"{folder}/dialogue").ok
    calls = Path(folder, "dialogue/calls.jsonl")
    calls.write_text("".join(line for line in calls.read_text().splitlines(True) if '"phase":"answers"' in line))
    assert not api.replay(f"{folder}/dialogue").ok


def test_another_models_replies_do_not_pass_for_an_earlier_egoqas_prompts(run):
    run(out="weak", revision="weak")
    run(out="strong", revision="strong")
    header = json.loads(Path("weak/run.json").read_text()) | {"versions": {}}
    Path("strong/run.json").write_text(json.dumps(header | {"checksums": api.read_run("strong").header.checksums}))
    assert not api.replay("strong").ok


def test_a_comparison_says_that_a_methods_own_answers_stay_as_saved():
    assert "as they were saved" in " ".join(api.compare(f"{SECOND}/majority")["runs"][0]["remarks"])
