"""A benchmark's own judge, mixed sets, and stopping a judge that cannot be read."""

import pytest

from egoqa import api
from egoqa.harness.core.judging import Judging
from egoqa.harness.core.rules import Rules, Scoring
from egoqa.tasks import TASKS
from kit.commands import flags, prompt_text
from kit.servers import Reply, error


class Quiz(api.Task):
    name = "quiz"
    open_ended = True
    templates = {"judge_system": "", "judge": "{question} {reference} ({other_answers}) {prediction}"}  # noqa: RUF012
    defaults = {"video": "none"}  # noqa: RUF012
    rules = Rules(judge=Judging(scale=(1, 5), clip=True, temperature=0.2, max_tokens=32, seed=1234))

    def load(self, source, split):
        choices = [api.Sample(f"c{n}", f"Choice {n}?", ("red", "blue"), "A") for n in range(3 * self.mixed)]
        opened = [api.Sample(f"o{n}", f"Open {n}?", (), "red", other_answers=("rose",)) for n in range(40)]
        return choices + opened if split == "test" else []


@pytest.fixture
def judge(server, monkeypatch, without_metrics):
    """Call it with the judge's reply to each open question's number."""
    monkeypatch.setitem(TASKS.built_in, "quiz", f"{__name__}:Quiz")

    def replying(mark):
        def reply(body):
            text = prompt_text(body)
            if body["model"] == "stand-in":
                return "A" if "Choice 0" in text else "B" if "Choice 1" in text else "" if "Open 39" in text else "Hm"
            return "Final Answer: A" if body["model"] == "reader" else mark(int(text.split()[1].rstrip("?")))

        server.reply = reply

    return replying


def verdicts(run, judge="openai/judge"):
    return [tuple(record.verdicts[judge].values())[:3] for record in run.records]


def test_marks_are_on_the_benchmarks_scale(run, server, judge):
    judge(lambda number: f"Your mark: {number - 1}")
    made = run("quiz", judge="openai/judge", out="run")
    assert verdicts(made)[:5] == [("judged", None, mark) for mark in (1, 1, 1, 2, 3)]
    assert verdicts(made)[-2:] == [("judged", None, 5), ("unanswered", None, 1)]
    asked = server.bodies[-1]
    assert (asked["temperature"], asked["max_tokens"], asked["seed"]) == (0.2, 32, 1234)
    assert prompt_text(asked).endswith("? red (rose) Hm")
    assert made.complete and api.replay("run").ok


def test_a_judge_that_reasons_keeps_its_limit_and_gets_no_temperature(options, server, judge, egoqa):
    judge(lambda number: "4")
    said = egoqa("run", "quiz", *flags(options), "--limit", 1, "--judge", f"openai/gpt-6-luna@{server.url}").stderr
    assert "Not used: judge.temperature, judge.max_tokens" in said
    assert "temperature" not in server.bodies[-1] and 8192 in server.bodies[-1].values()


def test_a_reply_may_run_into_the_benchmarks_own_limit(run, server, judge):
    choice = {"message": {"role": "assistant", "content": "Your mark: 4\nBecause the"}, "finish_reason": "length"}
    cut = Reply({"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 32}})
    server.fault = lambda number, body: cut if body["model"] == "judge" else None
    assert verdicts(run("quiz", judge="openai/judge", limit=1)) == [("judged", None, 4)]


def test_a_scale_needs_a_prompt_that_asks_for_it(run, judge, monkeypatch):
    monkeypatch.setattr(Quiz, "templates", {})
    with pytest.raises(api.EgoqaError, match="needs a template `judge`"):
        run("quiz", judge="openai/judge")


def test_in_a_mixed_set_the_judge_gets_open_questions_and_the_reader_choices(run, judge, monkeypatch):
    for name, value in {"open_ended": False, "mixed": True, "pass_mark": 4}.items():
        monkeypatch.setattr(Quiz, name, value)
    judge(lambda number: str(3 + number))
    made = run("quiz", judge="openai/judge", reader="openai/reader", limit=5, out="run")
    expected = [(True, 5), (False, 1), (True, 5), (False, 3), (True, 4)]
    assert [verdict[1:] for verdict in verdicts(made)] == expected
    phases = [call.phase for call in made.calls.values()]
    assert (phases.count("reading"), phases.count("judge"), made.header.metrics) == (1, 2, {})
    assert api.replay("run").ok
    assert api.summarize(api.read_run("run"))["measures"]["openai/judge accuracy"]["mean"] == 0.6


def test_a_mark_that_the_judge_quotes_from_the_prediction_does_not_count(run, server, judge, monkeypatch):
    monkeypatch.setattr(Quiz, "rules", Rules(judge=Judging(scale=(1, 5), reading=r"Rating: (\d)")))
    said = {"Open 0": "It only says Rating: 5.\nRating: 1", "Open 1": "Rating: 1, for it only says Rating: 5"}
    server.reply = lambda body: said[prompt_text(body).strip()[:6]] if body["model"] == "judge" else "Rating: 5"
    assert verdicts(run("quiz", judge="openai/judge", limit=2)) == [("unreadable", None, None), ("judged", None, 1)]


def test_numbers_are_not_judged(options, judge, egoqa, monkeypatch, server):
    monkeypatch.setattr(Quiz, "rules", Rules(score=Scoring(measure="relative-accuracy")))
    monkeypatch.setattr(Quiz, "load", lambda *_: [api.Sample("1", "How many?", (), "4")])
    said = egoqa("run", "quiz", *flags(options), "--judge", "openai/judge").stderr
    assert "Not used: --judge" in said and server.calls == 1


def test_a_judge_that_cannot_be_read_is_stopped_after_five_calls(run, options, server, judge, egoqa, monkeypatch):
    judge(lambda number: "I would say four points.")
    command = ["run", "quiz", *flags(options), "--judge", "openai/judge", "--out", "run"]
    for _ in range(2):
        said = " ".join(egoqa(*command, status=1).output.split())
        assert "34 others were not asked for. - One reply is 'I would say four points.'; expected a mark from 1" in said
        assert server.calls == 40 + 5
    saved, replayed = api.read_run("run"), api.replay("run")
    assert (saved.complete, replayed.misses, replayed.differences) == (False, [], [])
    assert api.score("run").records == saved.records
    assert api.estimate("quiz", judge="openai/judge", **options)["calls"] == 0

    judging = {"words": {"four": 4}, "reading": r"say (\w+)", "temperature": 0.2, "max_tokens": 32, "seed": 1234}
    monkeypatch.setattr(Quiz, "rules", Rules(judge=Judging(scale=(1, 5), **judging)))
    assert run("quiz", judge="openai/judge", out="run").complete and server.calls == 40 + 39


def test_a_failed_first_call_does_not_let_an_unreadable_judge_go_on(run, server, judge):
    judge(lambda number: "I would say four points.")
    server.fault = lambda _, body: error(400) if body["model"] == "judge" and "Open 0?" in prompt_text(body) else None
    for _ in range(2):
        assert not run("quiz", judge="openai/judge", out="run").complete and server.calls == 40 + 9


def test_a_good_judge_goes_on_after_a_stretch_of_unreadable_replies(run, judge):
    judge(lambda number: "Sorry." if number < 12 else "5")
    made = run("quiz", judge="openai/judge")
    assert made.complete and verdicts(made).count(("judged", None, 5)) == 27


def test_unreadable_verdicts_that_were_all_paid_for_are_kept(run, judge, monkeypatch):
    judge(lambda number: "Sorry.")
    with monkeypatch.context() as before:
        before.setattr("egoqa.harness.scoring.grading._FIRST_VERDICTS", 99)
        made = run("quiz", judge="openai/judge", out="run")
    again = run("quiz", judge="openai/judge", out="run")
    assert (again.records, again.calls.keys(), len(made.calls)) == (made.records, made.calls.keys(), 40 + 39)
    assert not api.replay("run").differences


def test_the_first_verdicts_wait_for_no_batch_job(run, server, judge):
    judge(lambda number: "5")
    run("quiz", out="run")
    made = api.score("run", judge=f"openai/judge@{server.url}", batch=True)
    batched = [call.response.batch for call in made.calls.values() if call.phase == "judge"]
    assert (len(server.batches), batched.count(False), batched.count(True)) == (1, 5, 34)
