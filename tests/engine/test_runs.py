import json
import shutil
from pathlib import Path

import pytest

from egoqa import api
from egoqa.harness.models.openai.provider import OpenAI
from egoqa.harness.prompting import templates
from egoqa.harness.report.formats import render
from egoqa.harness.report.run_tables import run_tables
from egoqa.harness.report.summary import Summary
from egoqa.harness.runs.writing import writing
from kit.commands import flags, prompt_text
from kit.data import draw, edit
from kit.servers import Reply, error

FRAME = "egocross_testbed/ENIGMA/generated/V0/frames/q2/frame_00001.jpg"


def tables(run):
    return render(run_tables(Summary(run)), "markdown")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def rewrite(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def reply(text, finish):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text}}
    return Reply({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 3}})


def test_all_five_statuses_stay_in_the_denominator(options, server, egoqa):
    faults = {
        "clip 1?": reply("Final Answer: A", "stop"),
        "clip 2?": reply("Hard to say.", "stop"),
        "jump 3 ": reply("Looking at the first frame, the", "length"),
        "clip 4?": reply(None, "content_filter"),
        "clip 5?": error(400),
    }
    server.fault = lambda number, body: next(f for mark, f in faults.items() if mark in prompt_text(body))
    result = egoqa("run", "egocross", *flags(options), "--limit", 5, "--out", "run", "--json", status=1)
    summary = json.loads(result.stdout)
    assert summary["status"] == {"answered": 1, "unparsed": 1, "truncated": 1, "blocked": 1, "error": 1}
    assert (summary["n"], summary["correct"], summary["accuracy"]) == (5, 1, 0.2)
    assert summary["groups"]["animal"]["accuracy"] == 0.5
    assert summary["tokens"] == {"input": 40, "cached": 0, "output": 12, "thinking": 0}
    assert (summary["usd"], summary["new_usd"], summary["new_calls"]) == (0, 0, 4)  # a server on this machine is free
    rows = [json.loads(line) for line in Path("run/records.jsonl").read_text().splitlines()]
    assert [(row["id"], row["prediction"]) for row in rows] == [(1, "A"), (2, None), (3, None), (4, None), (5, None)]
    assert "Accuracy (incomplete)" in egoqa("score", "run", status=1).stdout


def test_tables_are_the_same_cold_warm_scored_and_replayed(run, server):
    cold = run(method="rd", model="openai/gpt-4o-mini", out="cold")
    warm = run(method="rd", model="openai/gpt-4o-mini", out="warm")
    assert (cold.spent.calls, warm.spent.calls, warm.spent.usd, server.calls) == (24, 0, 0.0, 24)
    assert cold.spent.usd == pytest.approx(api.summarize(warm)["usd"])
    assert tables(cold) == tables(warm) == tables(api.score("cold")) == tables(api.replay("cold").run)
    assert list(contents("cold").values()) == list(contents("warm").values())


def test_moving_the_data_misses_nothing_and_editing_a_frame_misses_one(run, data, tmp_path):
    run(method="rd")
    moved = shutil.move(data, tmp_path / "élan vital" / "set")
    assert run(method="rd", data=moved).spent.calls == 0
    draw(moved / FRAME, "another picture")
    assert run(method="rd", data=moved).spent.calls == 1


def test_offline_builds_no_back_end_and_names_the_missing_question(run, server, monkeypatch):
    first = run(limit=7)
    seen = server.requests.total()
    monkeypatch.setattr(OpenAI, "open", None)
    assert run(limit=7, offline=True, out="again").records == first.records
    with pytest.raises(api.EgoqaError, match=r"not in the cache: question 8$"):
        run(offline=True, out="never")
    assert server.requests.total() == seen
    assert not Path("never").exists()


def test_other_weights_on_the_server_miss_unless_a_revision_names_them(run, server):
    server.models = [{"id": "stand-in", "root": "/weights/one"}]
    run(), run(revision="v1")
    server.models = [{"id": "stand-in", "root": "/weights/two"}]
    assert (run().spent.calls, run(revision="v1").spent.calls) == (8, 0)


def test_offline_uses_the_weights_that_last_answered_or_those_of_its_folder(run, server):
    def serving(root, **settings):
        server.models = [{"id": "stand-in", "root": root}]
        return run(**settings).header.identity

    first = serving("a", out="a")
    with pytest.raises(api.EgoqaError, match="holds a different run"):
        serving("b", out="a")
    assert run(offline=True).header.identity == first
    second = serving("b", out="b")
    assert [run(offline=True, out=out).header.identity for out in ("a", "new")] == [first, second]
    assert serving("a") == run(offline=True).header.identity == first
    assert server.calls == 16


@pytest.mark.parametrize("status", [403, 503])
def test_no_new_reply_is_stored_while_the_server_will_not_say_what_it_serves(run, server, status):
    server.models = [{"id": "stand-in", "root": "a"}]
    run(limit=2)
    server.inject(*[error(status)] * 9, on="list_models")
    assert run(limit=1).complete
    with pytest.raises(api.Stopped, match="--revision"):
        run()
    assert server.calls == 2


def test_other_weights_under_a_known_name_are_told(options, server, egoqa):
    for root in "ab":
        server.models = [{"id": "stand-in", "root": root}]
        told = egoqa("run", "egocross", *flags(options), "--out", root).stderr
        imported = egoqa("cache", "import", root, "--cache", "fresh").stderr
        assert ("have changed since its last run" in told) == ("knows other weights" in imported) == (root == "b")
    assert api.estimate("egocross", out="a", **options)["calls"] == 0


def test_a_run_resumes_from_its_folder_when_the_cache_is_gone(run, options):
    first = run(method="rd", out="run")
    shutil.rmtree(options["cache"])
    assert run(method="rd", out="run", offline=True).records == first.records
    again = run(method="rd", out="run")
    assert (again.records, again.spent.calls) == (first.records, 0)


def test_a_folder_with_another_run_or_other_files_is_never_overwritten(run, data, monkeypatch, tmp_path):
    run(out="run")
    before = contents("run")
    with pytest.raises(api.EgoqaError, match="its --method is zero-shot, not icl"):
        run(out="run", method="icl")
    with monkeypatch.context() as patch, pytest.raises(api.EgoqaError, match="other prompts"):
        patch.setitem(templates.DEFAULTS, "option", "{letter}) {text}")
        run(out="run")
    draw(data / FRAME, "another picture")
    with pytest.raises(api.EgoqaError, match="frames"):
        run(out="run")
    assert contents("run") == before
    with pytest.raises(api.EgoqaError, match="not a run folder"):
        run(out=data)


def test_two_writers_cannot_share_a_run_folder(run, server):
    server.inject(error(400))
    made = run(out="run")
    with writing(Path("run"), made.header.fingerprint), pytest.raises(api.EgoqaError, match="another process"):
        run(out="run")
    assert server.calls == 7


def test_a_half_written_last_line_loses_only_that_line(run, server):
    whole = run(out="run")
    edit(Path("run/run.json"), lambda header: header | {"finished": False})
    for name in ("records", "calls", "messages"):
        path = Path(f"run/{name}.jsonl")
        path.write_text(path.read_text() + '{"name": "half' if name == "messages" else path.read_text()[:-30])
    assert [record.status for record in api.read_run("run").records] == ["answered"] * 7 + ["error"]
    assert run(out="run").records == whole.records
    assert server.calls == 8
    assert api.replay("run").ok


def test_replay_shows_what_changed_in_a_prompt(run, egoqa, monkeypatch):
    run(method="rd", out="run")
    monkeypatch.setitem(templates.DEFAULTS, "warm_up", "Now for real.")
    result = egoqa("replay", "run", status=1)
    assert "question 1: the prompt changed" in result.stderr
    assert "-Warm-up complete. Now answer the following question.\n+Now for real." in result.stderr
    assert not result.stdout
    assert api.score("run").complete  # scoring does not depend on today's prompts


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("records.jsonl", '"prediction":"B"', '"prediction":"A"', "prediction is saved as 'A', not 'B'"),
        ("records.jsonl", '"correct":false', '"correct":true', "correct is saved as True"),
        ("records.jsonl", '"id":2,', '"id":1,', "does not match samples.jsonl"),
        (
            "records.jsonl",
            '"status":"answered"',
            '"status":7',
            "line 1: damaged: Expected `str`.*status",
        ),
        ("samples.jsonl", '"answer":"A"', '"answer":"B"', "answer is saved as 'A', not 'B'"),
        ("calls.jsonl", "Final Answer: B", "Final Answer: A", "line 1: damaged: the call for .* was edited"),
        ("messages.jsonl", "an expert", "a novice", "line 1: damaged: the message was edited"),
        ("messages.jsonl", '{"digest"', '{"path":"/etc/passwd","digest"', "damaged"),
        ("samples.jsonl", '"answer":"A"', '"answer":"Z"', "line 1: damaged: question 1: the answer 'Z'"),
        ("records.jsonl", '"verdicts":{}', '"verdicts":{"j":{}}', "line 1: damaged: 'status' is missing"),
        ("records.jsonl", '"order":null', '"order":[9]', "does not fit its options"),
        ("run.json", '"model": "openai/stand-in"', '"model": "openai/gpt-6"', "replies are from openai/stand-in"),
        ("run.json", '"format": 3', '"format": 4', "run format 4 is newer than 3; upgrade egoqa"),
        ("run.json", '"seed": 0', '"seed": "x"', "run.json: --seed must be a whole number"),
    ],
)
def test_replay_notices_an_edit(run, server, egoqa, file, old, new, message):
    server.reply = lambda body: "Final Answer: B"
    run(out="run")
    rewrite(f"run/{file}", old, new)
    with pytest.raises(api.EgoqaError, match=message):
        result = api.replay("run")
        raise api.EgoqaError("\n".join(result.differences))
    egoqa("replay", "run", status=1)


def test_a_run_folder_cannot_import_code_or_link_outside(run, tmp_path, egoqa):
    run(out="run")
    (tmp_path / "planted.py").write_text("open('ran', 'w').close()\nfrom egoqa.api import Method\n")
    rewrite("run/run.json", '"method": "zero-shot"', '"method": "planted:Method"')
    assert "--trust planted:Method" in egoqa("replay", "run", status=1).stderr
    assert not Path("ran").exists()

    shutil.move("run/records.jsonl", "outside.jsonl")
    Path("run/records.jsonl").symlink_to(tmp_path / "outside.jsonl")
    assert "outside the run folder" in egoqa("score", "run", status=1).stderr


def test_a_run_folder_holds_no_path_and_a_prefix_once(run, tmp_path):
    run(method="icl", out="run")
    files = contents("run")
    assert not any(str(tmp_path).encode() in content for content in files.values())
    assert files[Path("run/messages.jsonl")].count(b"animal is featured in clip s0") == 1


def test_answers_obtained_later_are_added_and_kept(run, data, egoqa, tmp_path):
    key = data / "egocross_testbed/egocross_testbed_answers.json"
    shutil.move(key, tmp_path / "later.json")
    summary = api.summarize(run(out="run"))
    assert (summary["accuracy"], summary["correct"], summary["groups"]["animal"]["accuracy"]) == (None, None, None)
    assert "No accuracy" in egoqa("score", "run").stdout

    scored = json.loads(egoqa("score", "run", "--data", "later.json", "--by", "category", "--json").stdout)
    right = sum(record.prediction == "ABCD"[int(record.id) // 2 % 4] for record in api.read_run("run").records)
    assert (scored["correct"], list(scored["groups"])) == (right, ["Counting", "Identification", "Localization"])
    assert api.summarize(run(out="run"))["correct"] == right
    assert api.replay("run").ok


def test_answers_to_other_questions_are_refused(run, data):
    run(out="run")
    for file in (data / "egocross_testbed").glob("*.json"):
        edit(file, lambda rows: rows[2].update(question_text="Why?"))
    with pytest.raises(api.EgoqaError, match="question 3 of the run is different"):
        api.score("run", data=data)


def test_score_reads_the_replies_again(run, server, egoqa):
    server.reply = lambda body: "The answer is clearly D"
    run(out="run")
    rewrite("run/records.jsonl", '"prediction":"D"', '"prediction":"C"')
    assert "Reading the replies again changed 1 record," in egoqa("score", "run").stderr
    assert {record.prediction for record in api.read_run("run").records} == {"D"}


@pytest.mark.parametrize(
    ("version", "remark"),
    [("gpt-4o-2024-08-06", None), ("gpt-4o-mini", "openai/gpt-4o was asked for, but gpt-4o-mini (8 calls) answered.")],
)
def test_another_model_answering_is_shown(run, server, version, remark):
    server.version = version
    assert api.summarize(run(model="openai/gpt-4o"))["remarks"] == [remark] * bool(remark)


def test_a_model_that_changes_within_a_run_is_shown(run, server):
    server.version = "stand-in-001"
    run(limit=3)
    server.version = "stand-in-002"
    assert "changed within this run: stand-in-001 (3 calls), stand-in-002 (5 calls)" in tables(run())


def test_tokens_that_a_server_does_not_count_are_unknown(run, server):
    server.usage = lambda body: None
    summary = api.summarize(run(model="openai/gpt-4o"))
    assert (summary["tokens"]["input"], summary["usd"]) == (None, None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "gpt-4o"}, "provider/name"),
        ({"model": "opnai/x"}, "unknown provider 'opnai'"),
        ({"method": "RD"}, "choose from zero-shot, icl, rd"),
        ({"domain": "sport"}, "choose from animal, industry, surgery, xsports"),
        ({"split": "val"}, "no split 'val'"),
        ({"limit": 0}, "--limit must be at least 1"),
        ({"budget": float("nan")}, "--budget must be at least 0"),
        ({"budget": 1, "model": "openai/gpt-4o-tuned"}, "price"),
        ({"video": "oracle"}, "needs videos"),
        ({"resolution": 32}, "--resolution is for videos"),
        ({"model": "openai/m@user:secret@127.0.0.1/v1"}, "^(?!.*secret).*cannot hold an address"),
        ({"adapter": "tuned"}, "takes no --adapter"),
        ({"model": "openai/gpt-6-luna", "temperature": 0.5}, "refuses or ignores a temperature"),
        ({"frames": 3}, "unknown setting 'frames'"),
        ({"data": "nowhere"}, "nowhere: no such file or folder"),
    ],
)
def test_bad_settings_are_refused_before_any_call(run, server, settings, message):
    with pytest.raises(api.EgoqaError, match=message):
        run(**settings)
    assert server.calls == 0
    assert not Path("runs").exists()


def test_a_tilde_that_names_no_user_is_part_of_the_path(run):
    with pytest.raises(api.EgoqaError, match="~no-such-user/egocross: no such file"):
        run(data="~no-such-user/egocross")


def test_a_prices_file_that_fits_no_model_of_the_run_is_named(options, egoqa):
    Path("prices.toml").write_text('["openai/Stand-In"]\ninput = 1\noutput = 1\n')
    message = egoqa("run", "egocross", *flags(options), "--prices", "prices.toml", "--dry-run").stderr
    assert "prices.toml has no entry for openai/stand-in" in message
