"""Templates that would garble a prompt, and thinking."""

import shutil
from types import SimpleNamespace

import pytest
from models.hf.support import ask, frame, opened

from egoqa import api
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Decoding, Image, Phase, Request, Response, Video, say
from egoqa.harness.models.base import Context, Job
from egoqa.harness.models.cached import entry
from egoqa.harness.models.hf import provider
from egoqa.harness.models.hf.chat_form import ChatForm, examine, renderer
from egoqa.harness.models.hf.provider import HuggingFace
from egoqa.harness.models.released import EarlierReplies
from egoqa.harness.models.spec import ModelSpec
from kit.tiny import FAMILIES, NEWER, ONEVISION, OTHER, THINKING
from kit.training import Listener

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from egoqa.harness.models.hf.encoding import PromptEncoder  # noqa: E402
from egoqa.harness.models.hf.loading import outline  # noqa: E402

ALWAYS = THINKING.replace("enable_thinking is false", "false")
QUESTION = (say("user", "Where?"),)


@pytest.fixture
def with_template(tiny, tmp_path):
    def copied(template):
        folder = shutil.copytree(tiny("qwen3_5"), tmp_path / "model")
        (folder / "chat_template.jinja").write_text(template)
        return folder

    return copied


def shown(model, messages, thinking=False):
    encoder = PromptEncoder(outline(str(model)))
    return encoder.processor.decode(encoder.encode(messages, thinking).inputs["input_ids"][0])


def identity(model):
    return HuggingFace(ModelSpec("hf", str(model), device="cpu")).identify(None, None, True)


def test_timestamps_stay_with_their_frames_where_the_template_would_move_them(tiny, tmp_path):
    turn = say("user", "[0s]", frame(tmp_path, 0), "[2s]", frame(tmp_path, 1), "Where?")
    one = "<image>" * 17
    assert f"user \n[0s]{one}[2s]{one}Where?<|im_end|>" in shown(tiny(ONEVISION), [turn])
    assert f"user {one}{one}\nWhere?<|im_end|>" in shown(tiny(ONEVISION), [say("user", *turn.parts[1::2], "Where?")])


@pytest.mark.parametrize("loop", ["messages | reverse", "messages[-1:]"])
def test_a_template_that_reorders_or_drops_turns_is_refused(loop, with_template):
    model = with_template(THINKING.replace("in messages", f"in {loop}"))
    with pytest.raises(EgoqaError, match="drops or moves text"):
        shown(model, [say("user", "First."), say("assistant", "Second."), say("user", "Third.")])


def test_only_a_model_that_needs_care_gets_another_identity(tiny, with_template):
    assert not any("prompts" in identity(tiny(family)) for family in (*FAMILIES, *NEWER, OTHER))
    assert identity(tiny(ONEVISION))["prompts"] == identity(with_template(THINKING))["prompts"] == 2


def test_the_published_templates_that_need_care(shared):
    def form(name):
        return examine(renderer((shared / "data/models" / name / "chat_template.jinja").read_text()))

    assert [form(name).needs_care for name in ("gemma-4", "glm-4.1v", "qwen3.5-0.8b")] == [True, True, False]


def test_replies_to_garbled_prompts_are_not_served(tiny, data, monkeypatch):
    settings = {"model": f"hf/{tiny(ONEVISION)}", "data": data, "limit": 1, "max_tokens": 1, "device": "cpu"}
    settings["timestamps"] = "all"
    with monkeypatch.context() as earlier:
        earlier.setattr(ChatForm, "needs_care", False)
        assert api.run("egocross", out="old", **settings).spent.calls == 1
    with pytest.raises(EgoqaError, match="not in the cache"):
        api.run("egocross", out="offline", offline=True, **settings)
    api.run("egocross", out="new", watcher=(listener := Listener()), **settings)
    assert "runs on CPU" in " ".join(listener.notes)


def test_replies_to_prompts_that_were_right_are_kept(tiny, data, monkeypatch):
    settings = {"model": f"hf/{tiny(ONEVISION)}", "data": data, "limit": 1, "max_tokens": 2, "timestamps": "none"}
    with monkeypatch.context() as earlier:
        earlier.setattr(ChatForm, "needs_care", False)
        old = api.run("egocross", out="old", device="cpu", **settings)
    monkeypatch.setattr("egoqa.harness.models.hf.backend.Local", None)
    for offline in (False, True):
        new = api.run("egocross", out=f"offline-{offline}", device="cpu", offline=offline, **settings)
        assert [call.response for call in new.calls.values()] == [call.response for call in old.calls.values()]


@pytest.mark.parametrize(
    ("form", "kept"),
    [
        (ChatForm(moves_frames=True), ["bare", "system"]),
        (ChatForm(moves_frames=True, drops_system=True), ["bare"]),
        (ChatForm(("system",), prints_lists=True), ["bare", "stamped", "stamped video"]),
        (ChatForm(thinks_by_default=True), []),
    ],
)
def test_which_earlier_replies_are_kept(form, kept):
    question = say("user", Image("a"), "Where?")
    prompts = {
        "bare": (question,),
        "system": (say("system", "Be brief."), question),
        "stamped": (say("user", "[0s]", Image("a"), "Where?"),),
        "stamped video": (say("user", Video("a", 2, 64, stamp="[{time}s]"), "Where?"),),
    }
    store = SimpleNamespace(get=lambda key: entry("hf/m", Response("A").to_json()))
    backend = EarlierReplies(form, Context({}, store, None, print), lambda: SimpleNamespace(complete=lambda jobs: ()))
    jobs = [Job(name, Request(messages), Phase.ANSWERS, name) for name, messages in prompts.items()]
    assert [job.key for results in backend.complete(jobs) for job, _ in results] == kept


def test_without_the_template_such_replies_are_remarked_on_and_no_new_ones_are_made(tiny, monkeypatch):
    known = {name: value for name, value in identity(tiny(ONEVISION)).items() if name != "prompts"}
    absent = HuggingFace(ModelSpec("hf", "./absent"))
    assert "may have been garbled" in absent.remarks(absent.identify(None, known, online=False))[0]
    assert not absent.remarks(known | provider.CAREFUL_PROMPTS)
    with pytest.raises(EgoqaError, match="could not be read"):
        HuggingFace(ModelSpec("hf", str(tiny(ONEVISION)))).open(Context(known, None, None, print))


@pytest.mark.parametrize("template", [THINKING, ALWAYS])
def test_thinking_can_be_turned_off_and_letters_are_scored_after_it(template, with_template):
    model = with_template(template)
    assert shown(model, QUESTION, thinking=True).endswith("assistant\n<think>\n")
    assert shown(model, QUESTION).endswith("assistant\n<think>\n\n</think>\n\n")
    decodings = Decoding(3), Decoding(3, thinking="high"), Decoding(3, thinking="none"), Decoding(1, choices=("A",))
    with opened(model) as backend:
        usual, on, off, letters = ask(backend, [Request(QUESTION, decoding) for decoding in decodings])
    assert usual.usage.input == on.usage.input < off.usage.input == letters.usage.input
    assert (usual.text, usual.usage.thinking, off.usage.thinking, off.usage.output) == ("", 3, 0, 3)


@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize(
    ("decoding", "spoken", "expected"),
    [
        (Decoding(9, thinking="high"), "A</think> B<|im_end|>", ("B", 2, 2, "stop")),
        (Decoding(2, thinking="high"), "A B", ("", 2, 0, "length")),
        (Decoding(9), "<think>A</think> B<|im_end|>", ("B", 3, 2, "stop")),
        (Decoding(9, thinking="none"), "<think>A</think> B<|im_end|>", None),
        (Decoding(1, choices=("A", "B")), "<think>", None),
    ],
)
def test_the_reasoning_is_not_part_of_the_reply(decoding, spoken, expected, reuse, tiny, unprobed):
    with opened(tiny("qwen3_5"), reuse=reuse) as backend:
        tokens, choose = iter(backend.model.loaded.processor.tokenizer.encode(spoken)), backend.model.path.choose
        backend.model.path.choose = lambda replies, logits: choose(replies, logits).fill_(next(tokens))
        (reply,) = ask(backend, [Request(QUESTION, decoding)])
    if expected:
        assert (reply.text, reply.usage.thinking, reply.usage.output, reply.finish) == expected
    else:
        assert "began to think" in reply.message


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("qwen3_vl", {"thinking": "high"}, "no thinking mode"),
        ("qwen3_5", {"thinking": "low"}, "only on or off"),
        ("qwen3_5", {"thinking": "high", "answer_by": "logprobs"}, "needs --thinking none"),
    ],
)
def test_thinking_that_cannot_be_had_is_refused_before_loading(family, settings, message, tiny, data, monkeypatch):
    monkeypatch.setattr(HuggingFace, "open", None)
    with pytest.raises(EgoqaError, match=message):
        api.run("egocross", model=f"hf/{tiny(family)}", data=data, **settings)
