"""Replies that give no answer: counted in every phase, explained, and read by a model on request."""

import json
from pathlib import Path

import pytest

from egoqa import api
from kit.commands import flags, prompt_text
from kit.servers import Reply, error

VAGUE = "Hard to say, though the grass comes to mind."


def ended(text, finish):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return Reply({"choices": [choice], "usage": {"prompt_tokens": 900, "completion_tokens": 64}})


@pytest.fixture
def reading(server):
    """The model is vague about questions 1 and 2. The reader takes that for green, wherever it stands."""

    def reply(body):
        text = prompt_text(body)
        if body["model"] == "reader":
            return f"Final Answer: {text[text.index(': green') - 1]}" if "grass" in text else "No choice"
        return VAGUE if "clip 1?" in text else "I cannot tell." if "clip 2?" in text else "Final Answer: A"

    server.reply = reply
    return f"openai/reader@{server.url}"


def test_questions_are_not_asked_behind_a_dialogue_that_was_cut_off(options, server, egoqa):
    server.fault = lambda number, body: ended("", "length")
    result = egoqa("run", "egocross", *flags(options), "--method", "rd", "--json", status=1)
    summary = json.loads(result.stdout)
    assert summary["replies"] == {"dialogue": {"calls": 16, "cut_off": 16, "blocked": 0, "empty": 16}}
    assert not summary["complete"] and "raise --max-tokens" in summary["remarks"][1]


def test_a_few_cut_off_turns_are_counted(options, server, egoqa):
    server.fault = lambda number, body: ended("I think", "length") if prompt_text(body).endswith("it.") else None
    printed = " ".join(egoqa("run", "egocross", *flags(options), "--method", "rd").stdout.split())
    assert "Replies in the dialogue phase: 4 cut off, of 16." in printed


def test_mostly_unreadable_verdicts_make_a_run_incomplete(options, server, egoqa, without_metrics):
    def reply(body):
        return "green" if body["model"] != "judge" else '{"score": 5}' if "clip 2?" in prompt_text(body) else "Fine."

    server.reply = reply
    result = egoqa("run", "egocross-open", *flags(options), "--judge", f"openai/judge@{server.url}", status=1)
    assert "7 of the 8 verdicts of openai/judge cannot be read" in result.stderr
    assert "overall 1 100.0%" in " ".join(result.stdout.split())
    assert "Judge openai/judge (incomplete)" in result.stdout


def test_many_cut_off_answers_get_a_remark_with_examples(run, server):
    server.fault = lambda number, body: ended(f"Let me look at frame {len(prompt_text(body)) % 2}", "length")
    (remark,) = api.summarize(run())["remarks"]
    assert all(text in remark for text in ("8 of 8", "--max-tokens", "at frame 0", "at frame 1"))


def test_a_reader_reads_only_unclear_replies_and_is_counted(run, server, reading, egoqa):
    assert "--reader MODEL" in api.summarize(run(out="run"))["remarks"][0]
    printed = egoqa("score", "run", "--reader", reading).stdout
    read = api.read_run("run")
    assert [(r.prediction, r.status) for r in read.records[:3]] == [
        ("B", "answered"),
        (None, "unparsed"),
        ("A", "answered"),
    ]
    assert (server.calls, api.summarize(read)["read_by_model"]) == (10, 1)
    assert "A model, and not the parser, read the answer of 1 reply." in " ".join(printed.split())
    assert not any("<image>" in prompt_text(body) for body in server.bodies[8:])
    assert api.replay("run").ok and api.score("run").records == run(out="run").records == read.records


def test_a_reader_follows_the_order_shown(run, reading):
    made = run(reader=reading, shuffles=3, limit=1)
    assert [record.prediction for record in made.records] == ["B"] * 3


def test_an_estimate_with_a_reader_is_a_lower_bound(options, reading):
    assert api.estimate("egocross", reader=reading, **options)["at_least"]


def test_a_failed_reading_is_an_error_until_it_is_made(run, server, reading, egoqa):
    server.fault = lambda number, body: error(400, "no") if body["model"] == "reader" and "grass" in str(body) else None
    assert [r.id for r in run(reader=reading, out="run").records if r.status == "error"] == ["1"]
    assert "with --reader openai/reader asks" in egoqa("score", "run", status=1).stderr
    server.fault = lambda number, body: None
    again = run(reader=reading, out="run")
    assert (again.complete, again.spent.calls) == (True, 1)


def test_a_reader_can_be_taken_out_again(run, reading, egoqa):
    plain = run(out="plain")
    run(reader=reading, out="run")
    assert "Read by model" in egoqa("compare", "plain", "run", "--format", "csv").stdout
    dropped = api.score("run", drop_judge=["openai/reader"])
    assert (dropped.header.reader, dropped.records, dropped.calls) == (None, plain.records, plain.calls)


def test_a_reader_reads_a_predictions_file(data, reading):
    Path("theirs.json").write_text(json.dumps({"1": VAGUE, "2": "C"}))
    made = api.score("theirs.json", data=data, limit=2, reader=reading, out="run")
    assert [(record.prediction, record.reply) for record in made.records] == [("B", VAGUE), ("C", "C")]
    assert api.replay("run").ok


@pytest.mark.parametrize("method", ["zero-shot", "verify"])
@pytest.mark.parametrize("unlikely", [-12.0, -6.0])
def test_a_model_that_begins_to_think_has_chosen_nothing(run, server, method, unlikely):
    server.logprobs = lambda body: {"<think>": -0.003, "A": unlikely, "Yes": unlikely - ("red" in str(body))}
    made = run(limit=2, method=method, **{"answer_by": "logprobs"} if method == "zero-shot" else {})
    assert {(record.prediction, record.confidence) for record in made.records} == {(None, None)}
    assert {call.response.confidence for call in made.calls.values()} == {None}
