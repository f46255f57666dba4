"""Published tokenizers, templates and processors with tiny weights: what egoqa feeds, against the stock processor."""

from dataclasses import replace
from functools import cache
from itertools import groupby

import numpy as np
import pytest
from models.hf.support import ask, clip, frame, opened
from PIL import Image as Pillow

from egoqa import api
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Decoding, Request, say
from egoqa.harness.media.video import read_frames
from egoqa.harness.models.hf.frames import conversation, media
from kit.data import make_egocross
from kit.training import schedule_of

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from egoqa.harness.models.hf.encoding import PromptEncoder  # noqa: E402
from egoqa.harness.models.hf.loading import outline  # noqa: E402
from egoqa.harness.models.hf.reuse.tokens import Tokenizer  # noqa: E402

slow = pytest.mark.slow
NAMES = ("qwen3-vl-4b", "qwen2-vl-2b-awq", "qwen3.5-0.8b", "gemma-4", "glm-4.1v")
EACH = [name if name in ("qwen3-vl-4b", "glm-4.1v") else pytest.param(name, marks=slow) for name in NAMES]


@pytest.fixture(scope="module")
def files(real):
    """A model's outline, and its encoder."""
    return cache(lambda name: (loaded := outline(str(real(name))), PromptEncoder(loaded)))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """EgoCross with smooth frames of 640x360, which two libraries' resizing leaves nearly alike."""
    folder = make_egocross(tmp_path_factory.mktemp("photos"), questions=1, support=1)
    for number, path in enumerate(sorted(p for p in folder.rglob("*") if p.suffix in (".png", ".jpg"))):
        patches = np.random.default_rng(number).integers(0, 256, (3, 3, 3), np.uint8)
        Pillow.fromarray(patches).resize((640, 360), Pillow.Resampling.BILINEAR).save(path)
    return folder


def stock(processor, messages, **options):
    """As the model's card shows it: plain strings for the system and the assistant, and the files as they are."""

    def parts(message):
        for is_text, run in groupby(message.parts, lambda part: isinstance(part, str)):
            if is_text:
                yield {"type": "text", "text": "\n".join(run)}
            else:
                yield from ({"type": "image", "image": Pillow.open(part.path)} for part in run)

    chat = [{"role": m.role, "content": list(parts(m)) if m.role == "user" else m.text} for m in messages]
    text = processor.apply_chat_template(chat, add_generation_prompt=messages[-1].role == "user")
    images = [part["image"] for m in chat if m["role"] == "user" for part in m["content"] if "image" in part]
    return processor(text=[text], images=[images], return_tensors="pt", **options)


def assert_as_stock(loaded, encoder, messages):
    capped = {"size": {"shortest_edge": 1, "longest_edge": 128_000}} if encoder.geometry.unit else {}
    if loaded.architecture == "glm4v":  # its limits count both copies of an image
        capped["size"]["longest_edge"] *= 2
    ours, theirs = encoder.encode(messages).inputs, stock(loaded.processor, messages, images_kwargs=capped)
    assert ours["input_ids"].tolist() == theirs["input_ids"].tolist()
    assert ours.keys() == theirs.keys()
    assert (ours["pixel_values"] - theirs["pixel_values"]).abs().max() < 0.05
    turns = conversation(messages, {part: encoder.geometry.read(part) for part in media(messages)})
    assert Tokenizer(loaded, encoder).prompt(turns).ids.tolist() == ours["input_ids"][0].tolist()


@pytest.mark.parametrize("name", EACH)
@pytest.mark.parametrize("method", [pytest.param("zero-shot", marks=slow), pytest.param("icl", marks=slow), "rd"])
def test_a_method_s_prompts_are_the_stock_processor_s_and_the_dry_run_counts_them(name, method, real, files, photos):
    settings = {"model": f"hf/{real(name)}", "data": photos, "method": method}
    settings |= {"max_tokens": 2, "max_frames": 2, "device": "cpu"}
    estimate, run = api.estimate("egocross", **settings), api.run("egocross", **settings)
    assert run.complete
    for call in run.calls.values():
        assert_as_stock(*files(name), call.request.messages)
    if method != "rd":  # whose prompts hold replies
        assert estimate["tokens"]["input"] == sum(call.response.usage.input for call in run.calls.values())


@pytest.mark.parametrize("name", EACH)
def test_training_teaches_the_answer_after_the_very_prompt_that_is_asked(name, real, files, photos):
    chat = schedule_of("egocross", model=f"hf/{real(name)}", data=photos, max_frames=2).forms[0].chat(0, 0)
    loaded, encoder = files(name)
    assert_as_stock(loaded, encoder, chat)
    encoded = encoder.encode(chat)
    ids = encoded.inputs["input_ids"][0]
    assert ids[: encoded.reply.start].tolist() == encoder.encode(chat[:-1]).inputs["input_ids"][0].tolist()
    assert loaded.processor.decode(ids[encoded.reply], skip_special_tokens=True).strip() == chat[-1].text


@pytest.mark.parametrize("name", EACH)
def test_native_video_is_the_stock_processor_s(name, files, tmp_path):
    loaded, encoder = files(name)
    video = replace(clip(tmp_path, native=True), size=448)
    frames = read_frames(video)
    chat = [{"role": "user", "content": [{"type": "video"}, {"type": "text", "text": "Where?"}]}]
    theirs = loaded.processor(
        text=[loaded.processor.apply_chat_template(chat, add_generation_prompt=True)],
        videos=[np.stack([np.asarray(one.picture) for one in frames])],
        video_metadata=[{"total_num_frames": 24, "fps": 2, "frames_indices": [round(2 * f.time) for f in frames]}],
        do_sample_frames=False,
        return_tensors="pt",
    )
    ours = encoder.encode([say("user", video, "Where?")]).inputs
    assert ours["input_ids"].tolist() == theirs["input_ids"].tolist()
    torch.testing.assert_close(ours["pixel_values_videos"], theirs["pixel_values_videos"])


@pytest.mark.parametrize("name", ["gemma-4", "glm-4.1v"])
def test_no_message_reaches_the_model_as_a_python_list(name, files):
    messages = say("system", "Be brief."), say("user", "Where?"), say("assistant", "Here."), say("user", "Why?")
    loaded, encoder = files(name)
    shown = loaded.processor.decode(encoder.encode(messages).inputs["input_ids"][0])
    assert "\nBe brief.<" in shown and "\nHere.<" in shown
    assert "'type'" not in shown


@pytest.mark.parametrize(("size", "tokens"), [((1920, 1080), 120), ((640, 360), 120), ((160, 90), 66)])
def test_a_frame_on_the_paper_s_grid_gets_the_tokens_of_its_script(size, tokens, files, tmp_path):
    from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

    loaded, encoder = files("qwen3-vl-4b")
    image = replace(frame(tmp_path, 0, size, 128_000), grid=28, min_pixels=50_176)
    first = Pillow.open(image.path).resize(smart_resize(*size[::-1], 28, 50_176, 128_000)[::-1])
    ours = encoder.encode([say("user", image)]).inputs
    assert ours["image_grid_thw"].tolist() == loaded.processor.image_processor(first)["image_grid_thw"].tolist()
    assert (ours["input_ids"] == loaded.processor.image_token_id).sum() == tokens


@slow
def test_qwen3_5_thinks_only_when_asked(real):
    question = (say("user", "Where?"),)
    with opened(real("qwen3.5-0.8b")) as backend:
        usual, off, on = ask(backend, [Request(question, Decoding(4, thinking=t)) for t in (None, "none", "high")])
    assert (usual.text, usual.usage.input, usual.usage.thinking) == (off.text, off.usage.input, 0)
    assert (on.text, on.finish, on.usage.thinking, on.usage.output) == ("", "length", 4, 0)


def test_glm_always_thinks_so_its_letters_are_not_scored(real, photos):
    with pytest.raises(EgoqaError, match="always thinks"):
        api.estimate("egocross", model=f"hf/{real('glm-4.1v')}", data=photos, answer_by="logprobs")


@slow
def test_the_dry_run_names_the_questions_that_qwen2_vl_cannot_hold(real, standin):
    found = api.estimate("egocross", model=f"hf/{real('qwen2-vl-2b-awq')}", data=standin, method="icl")
    assert "42 prompts of up to" in found["assumptions"][0]


def test_the_memory_is_that_of_the_published_model(shared):
    from egoqa.harness.models.hf.memory import token_bytes, weight_bytes

    full, quantised = (outline(str(shared / "data/models" / name)).model for name in NAMES[:2])
    assert (round(weight_bytes(full, "bfloat16") / 1e9, 1), token_bytes(full, "bfloat16")) == (8.9, 147_456)
    assert 2 < weight_bytes(quantised, "float16") / 1e9 < 3  # of 4.4 GB before it was quantised
