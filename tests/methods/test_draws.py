"""A sampled request that a method repeats is drawn anew each time."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from egoqa import api
from egoqa.api import Answer, Method, say
from egoqa.harness.engine.provenance import module_digests
from kit.colours import OPTIONS, write_table
from kit.data import draw
from kit.servers import error
from kit.tiny import tiny_model


@dataclass
class Five(Method):
    how: str = "together"

    def request(self, prefix, sample, prompts):
        request = prompts.request(prefix.messages, prompts.question(sample))
        if self.how == "together":
            replies = yield [request] * 5
        else:
            replies = []
            for _ in range(4 if self.how == "last returned" else 5):
                replies.append((yield prompts.request(prefix.messages, prompts.question(sample))))
        return request if self.how == "last returned" else Answer("A", note=" ".join(r.text for r in replies))


@pytest.fixture(autouse=True)
def honouring_the_seed(server, monkeypatch):
    server.reply = lambda body: f"drawn{body['seed']}"
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.mark.parametrize("how", ["together", "in turn", "last returned"])
def test_each_is_a_draw_that_is_cached_and_replayed(run, how):
    plain = run(temperature=0.7, limit=2)
    made = run(method=Five(how), temperature=0.7, limit=2, out="run")
    assert (len({call.response.text for call in made.calls.values()}), len(made.calls)) == (5, 10)
    assert (made.spent.calls, {record.steps[0] for record in made.records}) == (8, plain.calls.keys())
    assert api.replay("run", trust=[Five]).ok
    longer = run(method=Five(how), temperature=0.7, limit=3)
    assert (longer.spent.calls, longer.records[:2]) == (5, made.records)


def test_a_draw_that_failed_is_the_only_one_made_again(run, server):
    server.fault = lambda number, body: error(400, "no") if number == 3 else None
    assert not run(method=Five(), temperature=0.7, limit=1, out="run").complete
    server.fault = lambda number, body: None
    assert run(method=Five(), temperature=0.7, limit=1, out="run").spent.calls == 1


def test_the_draws_of_neighbouring_seeds_are_all_different(run):
    notes = [run(method=Five(), temperature=1, limit=1, seed=seed).records[0].notes[0] for seed in (0, 1, 2**31 - 1)]
    seeds = {int(word.removeprefix("drawn")) for note in notes for word in note.split()}
    assert (len(seeds), max(seeds)) == (15, 2**31 - 1)


@pytest.mark.parametrize(("model", "calls"), [("openai/stand-in", 1), ("openai/stand-in-thinking", 5)])
def test_temperature_0_is_asked_once_and_a_services_own_temperature_samples(run, model, calls):
    assert run(method=Five(), model=model, limit=1).spent.calls == calls


def test_a_step_is_still_shared_by_questions_and_option_orders(run):
    class Greet(Method):
        def request(self, prefix, sample, prompts):
            yield [prompts.request((), say("user", "Hello."))] * 2
            return Answer("A")

    assert run(method=Greet(), temperature=0.7, shuffles=3).spent.calls == 2


def test_locate_asks_once_about_segments_that_are_alike(run, tmp_path):
    for number in range(4):
        draw(tmp_path / f"still/clip/{number}.png", "the same")
    data = write_table(tmp_path / "still/test.csv", [{"clip": "clip", "question": "What?", **OPTIONS}])
    assert (
        run("table", data=data, method="locate", method_option={"segment": 2, "keep": 1}, temperature=1).spent.calls
        == 2
    )


def test_a_local_model_draws_differently(data, tmp_path):
    pytest.importorskip("transformers")
    model = {"model": f"hf/{tiny_model('qwen3_vl', tmp_path / 'model')}", "device": "cpu", "max_tokens": 8}
    made = api.run("egocross", data=data, method=Five(), temperature=0.7, limit=1, video="none", **model)
    assert len({call.response.text for call in made.calls.values()}) == 5


def test_a_run_in_which_repeats_shared_one_reply_replays_and_is_not_overwritten(run, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr(Five, "reuses_replies", True, raising=False)
        released.setattr("egoqa.harness.engine.planning.code_of", lambda method: None)
        run(method=Five(), temperature=0.7, limit=1, out="run")
    header = json.loads(Path("run/run.json").read_text())
    as_released = {"versions": {}, "plugins": module_digests([__name__])}
    Path("run/run.json").write_text(json.dumps(header | as_released))
    assert api.replay("run", trust=[Five]).ok
    with pytest.raises(api.EgoqaError, match="question 1 was answered in another way"):
        run(method=Five(), temperature=0.7, limit=1, out="run")
