"""Methods that take several steps for a question."""

import base64
import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from egoqa import api
from egoqa.api import Answer, Method, result_of, say
from egoqa.harness.models import PROVIDERS
from kit.commands import flags, prompt_text
from kit.data import make_egocross
from kit.servers import error


@dataclass
class Describe(Method):
    words: int = 50

    def request(self, prefix, sample, prompts):
        seen = yield prompts.request((), say("user", *prompts.media(sample), f"Describe it in {self.words} words."))
        return prompts.request(prefix.messages, prompts.question(sample, lead=seen.text))


class AskEachOption(Method):
    def request(self, prefix, sample, prompts):
        replies = yield [prompts.request((), say("user", f"{sample.question} {text}?")) for text in sample.options]
        best = [reply.text for reply in replies].index("yes")
        return Answer(sample.letters[best], confidence=0.75, examples=3)


class Embedder(api.Provider):
    """Frame 1 of each question is nearest to any text."""

    local = embeds = True

    def identify(self, store, known, online):
        return {"name": self.spec.name}

    def open(self, context):
        return EmbeddingBackend()


class EmbeddingBackend(api.Backend):
    def complete(self, jobs):
        for job in jobs:
            parts = job.request.messages[0].parts
            rows = [[1, 0] if isinstance(part, str) or n == 1 else [0, 1] for n, part in enumerate(parts)]
            packed = tuple(base64.b64encode(np.array(row, "<f2").tobytes()).decode() for row in rows)
            yield [(job, api.Response("", embeddings=packed))]


class NearestFrame(Method):
    def models(self):
        return ["vectors/toy"]

    def request(self, prefix, sample, prompts):
        frames, text = yield [
            prompts.embed("vectors/toy", *prompts.frames(sample, 3)),
            prompts.embed("vectors/toy", sample.question),
        ]
        best = int(np.argmax(frames.vectors @ text.vectors[0]))
        return prompts.request(prefix.messages, prompts.question(sample.at_indices([best], 3)))


@pytest.fixture(autouse=True)
def describing(server, monkeypatch):
    server.reply = lambda body: "A dog runs." if "Describe" in prompt_text(body) else "Final Answer: B"
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setitem(PROVIDERS.built_in, "vectors", f"{__name__}:Embedder")


def final(run, name):
    return next(call.request for call in run.calls.values() if call.label == f"question {name}")


def test_steps_are_cached_priced_recorded_and_replayed(run, server):
    made = run(method=Describe(), model="openai/gpt-4o", out="run")
    assert ["Describe" in prompt_text(body) for body in server.bodies] == [True] * 8 + [False] * 8  # side by side
    assert final(made, 1).messages[-1].parts[0] == "A dog runs."
    assert [made.calls[key].label for key in made.records[0].steps] == ["question 1, step 1"]
    steps = api.summarize(made)["phases"]["steps"]
    assert (steps["calls"], steps["usd"] > 0) == (8, True)
    assert run(method=Describe(), model="openai/gpt-4o", out="again").spent.calls == 0
    assert api.replay("run", trust=[Describe]).ok


def test_a_method_decides_from_a_list_of_replies(run, server):
    server.reply = lambda body: "yes" if "blue" in prompt_text(body) else "no"
    made = run(method=AskEachOption(), shuffles=2, out="run")
    assert {(r.prediction, r.confidence, r.support, len(r.steps)) for r in made.records} == {("C", 0.75, 3, 4)}
    assert api.replay("run", trust=[AskEachOption]).ok
    assert api.score("run").records == made.records


def test_a_failed_step_fails_its_question_alone_and_is_resumed(run, server):
    server.fault = lambda number, body: error(400, "no") if "jump 3" in prompt_text(body) else None
    server.reply = lambda body: "yes"
    assert [r.id for r in run(method=AskEachOption(), out="run").records if r.status == "error"] == ["3"]
    server.fault = lambda number, body: None
    again = run(method=AskEachOption(), out="run")
    assert (again.complete, again.spent.calls) == (True, 4)


def test_steps_go_into_batch_jobs(run, server):
    made = run(method=Describe(), batch=True)
    assert (len(server.batches), {call.response.batch for call in made.calls.values()}) == (2, {True})


def test_embeddings_choose_a_frame_and_replay_without_media(run, tmp_path):
    made = run(method=NearestFrame(), data=make_egocross(tmp_path / "three", frames=3), out="run")
    assert [part.digest for part in final(made, 1).media()] == [made.samples[0].frames[1].digest]
    assert api.summarize(made)["phases"]["embeddings"]["calls"] == 16
    assert api.replay("run", trust=[NearestFrame]).ok


def test_frames_are_chosen_by_time(run):
    class Late(Method):
        def request(self, prefix, sample, prompts):
            return super().request(prefix, sample.at_times([1e6]), prompts)

    made = run(method=Late())
    assert [part.digest for part in final(made, 1).media()] == [made.samples[0].frames[-1].digest]


def test_a_second_model_is_called_and_recorded(run, server):
    @dataclass
    class Consult(Method):
        helper: str

        def models(self):
            return [self.helper]

        def request(self, prefix, sample, prompts):
            other = prompts.for_model(self.helper)
            return (yield other.request(prefix.messages, other.question(sample)))

    made = run(method=Consult(f"openai/large@{server.url}"), out="run")
    assert ({body["model"] for body in server.bodies}, made.records[0].prediction) == ({"large"}, "B")
    assert made.header.settings["method_option"] == ["helper=openai/large"]
    assert api.replay("run", trust=[Consult]).ok


def test_the_pool_has_every_example_but_the_question_itself(run):
    class Count(Method):
        uses_pool = True

        def prepare(self, group, prompts):
            return api.Prefix((), state=group.pool)

        def request(self, prefix, sample, prompts):
            assert sample.answer is None and sample.id not in [example.id for example in prefix.state]
            return Answer("A", examples=len(prefix.state))

    assert {record.support for record in run(method=Count(), domain="animal").records} == {8}
    assert {record.support for record in run(method=Count(), split="support").records} == {7}


@dataclass
class After(Method):
    inner: Method = field(default_factory=api.ReflectiveDialogue)
    uses_support = True

    def prepare(self, group, prompts):
        return (yield from result_of(self.inner.prepare(group, prompts)))


def test_built_in_methods_compose(run):
    whole = run(method="rd")
    composed = run(method=After())
    assert (composed.spent.calls, composed.calls.keys()) == (0, whole.calls.keys())
    assert run(method=After(), method_option="inner=icl").header.settings["method_option"] == [
        'inner={"method": "icl"}'
    ]


def test_options_from_the_command_line_and_an_instance_make_one_run(run, options, server, egoqa):
    Path("mine.py").write_text(
        "from dataclasses import dataclass\nfrom egoqa.api import Method\n"
        "@dataclass\nclass Hint(Method):\n    words: int = 5\n"
        "    def request(self, prefix, sample, prompts):\n"
        "        return prompts.request((), prompts.question(sample, lead=f'Use {self.words} words.'))\n"
    )
    command = ["run", "egocross", *flags(options), "--method", "mine:Hint"]
    summary = json.loads(egoqa(*command, "-M", "words=7", "--json").stdout)
    assert (summary["settings"]["method_option"], "Use 7 words." in prompt_text(server.bodies[0])) == (
        ["words=7"],
        True,
    )
    assert str(run(method=sys.modules.pop("mine").Hint(7)).folder) == summary["folder"]
    assert "cannot be 'many'" in egoqa(*command, "-M", "words=many", status=1).stderr
    assert "no option 'word'; choose from words" in egoqa(*command, "-M", "word=1", status=1).stderr
    del sys.modules["mine"]


def test_made_up_replies_reach_neither_a_prompt_nor_a_methods_parser(run, server):
    class Notes(Method):
        def prepare(self, group, prompts):
            reply = yield prompts.request((), say("user", f"Count the {group.domain} things."))
            self.notes = [*getattr(self, "notes", []), int(reply.text)]
            return api.Prefix((), lead=f"Notes: {self.notes}")

    server.reply = lambda body: "7" if "Count the" in prompt_text(body) else "B"
    made = run(method=Notes(), limit=1)
    assert (made.complete, final(made, 1).messages[0].parts[0]) == (True, "Notes: [7]")


def test_calls_that_cannot_be_foreseen_are_estimated_as_at_least_and_still_need_a_yes(run, options, server):
    class Grow(Method):
        def request(self, prefix, sample, prompts):
            yield prompts.request((), say("user", sample.question))
            return prompts.request((), say("user", sample.question * 4000))

    Path("dear.toml").write_text('["openai/stand-in"]\ninput = 100\noutput = 1\n')
    estimate = api.estimate("egocross", method=Grow(), prices="dear.toml", **options)
    assert (estimate["calls"], estimate["at_least"], estimate["usd"] < 1) == (8, True, True)
    with pytest.raises(api.Stopped, match="not agreed to"):
        run(method=Grow(), prices="dear.toml")
    with pytest.raises(api.Stopped, match="budget"):
        run(method=Grow(), prices="dear.toml", budget=1)
    assert server.calls == 8
    assert run(method=Grow(), prices="dear.toml", yes=True).complete


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"broken\.py, line 4, in request: ZeroDivisionError"),
        ("return 'B'", r"broken\.py, line 3: `request` must return a Request"),
        ("return Answer('Z')", "not one of A, B, C, D"),
        ("return Answer('A', confidence=7)", "from 0 to 1"),
        ("yield 'hello'", "must yield a Request"),
        ("return prompts.request((), say('user', prompts.media(sample)))", r"write `\*` before a list"),
        ("return prompts.for_model('openai/other')", r"line 4.*`models\(\)` must return"),
        ("return (", r"broken\.py, line 4: SyntaxError"),
    ],
)
def test_a_mistake_in_a_method_names_its_file_and_line(run, body, message):
    head = "from egoqa.api import *\nclass Broken(Method):\n    def request(self, prefix, sample, prompts):\n"
    Path("broken.py").write_text(f"{head}        {body}\n")
    sys.modules.pop("broken", None)
    with pytest.raises(api.EgoqaError, match=message):
        run(method="broken:Broken")
