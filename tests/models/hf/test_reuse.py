"""Prefix reuse and batching against the plain path, in float32."""

import random
from dataclasses import replace

import pytest
from models.hf.support import SHORT, ask, clip, frame, group, jobs, opened, texts

from egoqa.harness.core.chat import Decoding, Phase, Request, say
from egoqa.harness.models.base import Failure
from kit.tiny import FAMILIES, NEWER, ONEVISION, OTHER, tiny_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from egoqa.harness.models.hf import frames  # noqa: E402
from egoqa.harness.models.hf.reuse import attention, engine, features, forward, kv_cache  # noqa: E402

ALL = (*FAMILIES, *NEWER)
EACH = [
    name if name in ("qwen3_vl", "qwen2_5_vl", "qwen3_5") else pytest.param(name, marks=pytest.mark.slow)
    for name in ALL
]
KINDS = ("qwen3_vl", "qwen3_5", "gemma4")  # with multimodal positions, with states, and with masks of its own


@pytest.fixture
def compare(logits):
    def compared(model, *calls, phase=Phase.ANSWERS, prepare=lambda engine: None, **options):
        """Make these calls on both paths, and return the last one's responses from the fast path."""
        found = []
        for reuse in (False, True):
            with opened(model, reuse=reuse, **options) as backend:
                if reuse:
                    prepare(backend.model.path)
                found.append(([ask(backend, call, phase) for call in calls], logits()))
                assert isinstance(backend.model.path, engine.Engine) == reuse
        (plain, expected), (fast, actual) = found
        assert expected.keys() == actual.keys()
        for key, steps in expected.items():
            torch.testing.assert_close(actual[key][: len(steps)], steps, atol=1e-3, rtol=0)
        summary = [
            [(r.text, r.finish, r.usage.input, r.usage.output) for c in path for r in c] for path in (plain, fast)
        ]
        assert summary[0] == summary[1]
        return fast[-1]

    return compared


def held(cache):
    """Bytes. A token of the tiny models takes 512."""
    return sum(layer.nbytes for layer in cache._layers.values())


def passes(backend):
    """A list that gets the shape of each forward pass's tokens."""
    shapes = []
    backend.model.loaded.model.register_forward_pre_hook(
        lambda _, __, inputs: shapes.append(tuple(inputs["input_ids"].shape)), with_kwargs=True
    )
    return shapes


@pytest.mark.parametrize("family", [*ALL, OTHER])
def test_two_groups_in_one_batch_with_mixed_frame_sizes(family, tiny, compare, tmp_path):
    replies = compare(tiny(family), group(tmp_path, questions=3) + group(tmp_path, 40, questions=2))
    assert len(set(texts(replies))) > 2
    assert replies[0].usage.cached == 0
    assert all(100 < replies[n].usage.cached < replies[n].usage.input for n in (1, 2, 4))


@pytest.mark.parametrize("family", EACH)
def test_with_an_adapter(family, tiny, adapter, compare, tmp_path):
    adapted = compare(tiny(family), group(tmp_path, questions=2), adapter=adapter(family))
    with opened(tiny(family), reuse=False) as backend:
        assert texts(adapted) != texts(ask(backend, group(tmp_path, questions=2)))


@pytest.mark.parametrize("family", KINDS)
def test_unrelated_calls_in_between(family, tiny, compare, tmp_path):
    questions = group(tmp_path)
    unrelated = [Request((say("user", *parts, "Where?"),), SHORT) for parts in ([frame(tmp_path, 50)], [])]
    (last,) = compare(tiny(family), questions[:2], unrelated[:1], questions[2:4], unrelated[1:], questions[4:])
    assert last.usage.cached > 100


def test_offsets_left_on_the_model_are_ignored(tiny, tmp_path):
    with opened(tiny("qwen3_vl")) as backend:
        before = ask(backend, group(tmp_path))
        backend.model.loaded.model.model.rope_deltas = torch.tensor([[-40]])
        assert texts(ask(backend, group(tmp_path))) == texts(before)


@pytest.mark.parametrize(
    ("family", "native"), [*((family, True) for family in ALL if family != "gemma3"), ("qwen3_vl", False)]
)
def test_questions_on_one_clip_share_it(family, native, tiny, compare, tmp_path):
    system = say("system", "Be brief.")
    videos = [clip(tmp_path, seed, frames=4, native=native, stamp="[Frame at {time}s]") for seed in (0, 1)]
    asked = [say("user", "Look.", video, text) for text in ("Which tool?", "How many?") for video in videos]
    replies = compare(tiny(family), [Request((system, question), SHORT, 1) for question in asked])
    computed = [reply.usage.input - reply.usage.cached for reply in replies]
    assert max(computed[2:]) < 18 < min(computed[:2])
    assert replies[0].text != replies[1].text


@pytest.mark.parametrize("family", KINDS)
def test_a_word_for_each_option_computes_each_chunk_of_frames_once(family, tiny, compare, tmp_path):
    chunks = [[frame(tmp_path, 2 * n + k) for k in range(2)] for n in range(3)]
    words, options = Decoding(1, choices=("Yes", "No")), ("Which tool?", "Where?", "How many?")
    requests = [Request((say("user", *chunk, option),), words) for option in options for chunk in chunks]
    replies = compare(tiny(family), requests, phase=Phase.STEPS)
    assert all(reply.usage.input - reply.usage.cached < 20 for reply in replies[3:])


@pytest.mark.parametrize("family", [*KINDS, "gemma3"])
def test_a_prompt_fed_in_pieces_into_growing_memory(family, tiny, compare, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "PIECE", 13)
    monkeypatch.setattr(engine, "_BURST", 2)
    monkeypatch.setattr(kv_cache, "_BLOCK", 0)
    compare(tiny(family), group(tmp_path, questions=3), batch_size=2)


@pytest.mark.parametrize(("seed", "family"), list(enumerate(["qwen3_vl", "qwen3_5", "gemma3"])))
def test_prompts_that_branch_anywhere_and_end_at_any_step(seed, family, tiny, compare, tmp_path, monkeypatch):
    monkeypatch.setattr(attention, "_BAND_SLOTS", 30)
    monkeypatch.setattr(engine, "_LIKELY_REPLY", 2)
    monkeypatch.setattr(engine, "_BURST", 3)
    monkeypatch.setattr(engine, "_WORTH_A_STATE", 1)
    draw = random.Random(seed)
    # Two frames of one size have the same tokens, so only their content tells them apart.
    parts = [frame(tmp_path, 1, (96, 64)), frame(tmp_path, 2, (96, 64)), frame(tmp_path, 3), "Which", "Which tool"]
    requests, last = [], []
    for n in range(14):
        last = last[: draw.randint(0, len(last))] + draw.choices(parts, k=draw.randint(0, 3))
        requests.append(Request((say("user", *last, "Where?"),), Decoding(draw.randint(1, 7), seed=n)))
    compare(tiny(family), requests, batch_size=6)


def stopping(family, folder):
    """A model that ends a reply with one token in nine."""
    model = tiny_model(family, folder, seed=1)
    (model / "generation_config.json").write_text(f'{{"eos_token_id": {list(range(0, 400, 9))}}}')
    return model


@pytest.mark.parametrize("family", ["qwen3_vl", "qwen3_5"])
def test_the_attention_and_the_unwatched_steps_that_gpus_use(family, compare, tmp_path, monkeypatch):
    monkeypatch.setattr(attention, "_SPLIT_ON", ())
    requests = group(tmp_path, questions=6, decoding=Decoding(11))
    replies = compare(stopping(family, tmp_path / "m"), requests, prepare=lambda path: vars(path).update(_on_cpu=False))
    assert len({reply.usage.output for reply in replies}) > 2


def test_the_host_waits_for_the_device_once_in_several_steps(tiny, tmp_path):
    class Waits(torch.overrides.TorchFunctionMode):
        count = 0

        def __torch_function__(self, function, types, arguments=(), options=None):
            names = ("item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__int__", "__float__", "__index__")
            self.count += function.__name__ in names
            return function(*arguments, **options or {})

    def waits(tokens):
        with opened(tiny("qwen3_vl")) as backend, Waits() as mode:
            backend.model.path._on_cpu = False
            replies = ask(backend, group(tmp_path, questions=4, decoding=Decoding(tokens, 1.0)))
        assert max(reply.usage.output for reply in replies) == tokens
        return mode.count

    assert waits(25) - waits(5) == 20 // engine._STEPS_UNSEEN


def test_the_comparison_fails_without_multimodal_positions(tiny, compare, unprobed, tmp_path, monkeypatch):
    monkeypatch.setattr(forward.Forward, "_positions", lambda self, ids, *_: torch.arange(ids.shape[1])[None])
    with pytest.raises(AssertionError, match=r"not close|shape"):
        compare(tiny("qwen3_vl"), group(tmp_path, questions=2))


def plain_because(model, requests, **options):
    notes = []
    with opened(model, notes.append, **options) as backend:
        assert not any(reply.usage.cached for reply in ask(backend, requests))
    (note,) = (note for note in notes if "plain path" in note)
    return note


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_probe_finds_wrong_positions(dtype, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(forward.Forward, "_positions", lambda self, ids, *_: torch.arange(ids.shape[1])[None])
    assert "positions differ" in plain_because(tiny("qwen2_vl"), group(tmp_path, questions=2), dtype=dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("family", KINDS)
def test_the_probe_passes_an_honest_model_in_16_bits(family, dtype, tiny):
    with opened(tiny(family), dtype=dtype) as backend:
        assert isinstance(backend.model.path, engine.Engine)


def test_the_probe_finds_a_video_s_forgotten_frame_interval(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("egoqa.harness.models.hf.reuse.tokens._GRIDS", ("image_grid_thw", "video_grid_thw"))
    requests = [Request((say("user", clip(tmp_path, native=True), text),), SHORT) for text in ("Where?", "Which?")]
    assert "video input" in plain_because(tiny("qwen2_5_vl"), requests)


@pytest.mark.parametrize("fault", ["other replies", "window"])
def test_the_probe_finds_a_broken_mask_that_rounding_hides_in_the_logits(fault, tiny, tmp_path, monkeypatch):
    faults = {
        "other replies": (attention.ReplySteps, "_bias", lambda self, *arguments: [None] * len(self._bands)),
        "window": (attention.PromptPass, "mask", lambda *arguments: None),
    }
    monkeypatch.setattr(*faults[fault])
    assert "attention differs" in plain_because(tiny("gemma3"), group(tmp_path, questions=2), dtype="bfloat16")


@pytest.mark.parametrize("family", ["gemma3", "qwen3_5"])
def test_the_probe_finds_a_lost_mask_or_state(family, tiny, tmp_path, monkeypatch):
    monkeypatch.setitem(transformers.AttentionMaskInterface._global_mapping, "egoqa", lambda **options: None)
    monkeypatch.setattr(forward.StateCache, "saved", lambda *arguments: {})
    assert "logits differ" in plain_because(tiny(family), group(tmp_path, questions=2))


def test_a_moved_internal_leads_to_the_plain_path(tiny, tmp_path, monkeypatch):
    monkeypatch.delattr("transformers.models.qwen3_vl.processing_qwen3_vl.ProcessorMixin.create_mm_token_type_ids")
    assert "create_mm_token_type_ids" in plain_because(tiny("smolvlm"), group(tmp_path, questions=2))


def test_a_frame_whose_tokens_depend_on_its_prompt_leads_to_the_plain_path(tiny, tmp_path):
    assert "depend on the rest" in plain_because(tiny(ONEVISION), group(tmp_path, questions=2))


@pytest.mark.parametrize("family", KINDS)
def test_dialogues_grow_side_by_side_and_compute_each_token_once(family, tiny, tmp_path, monkeypatch):
    read, load = [], frames.load_image
    monkeypatch.setattr(frames, "load_image", lambda image: read.append(image.digest) or load(image))
    system = say("system", "Be brief.")
    dialogues, requests, replies = [[system], [system], [system]], [], []
    with opened(tiny(family)) as backend:
        shapes = passes(backend)
        for turn in range(3):
            for n, messages in enumerate(dialogues):
                messages.append(say("user", frame(tmp_path, 10 * n + turn), "Which tool is held in the left hand?"))
            requests += [Request(tuple(messages), SHORT, len(messages) - 1) for messages in dialogues]
            replies += ask(backend, requests[-3:], Phase.DIALOGUE)
            for messages, reply in zip(dialogues, replies[-3:], strict=True):
                messages.append(say("assistant", reply.text))
        requests += [Request((*messages, say("user", "Where?")), SHORT, len(messages)) for messages in dialogues]
        replies += ask(backend, requests[-3:])
    # Qwen3.5's empty reasoning is not part of later turns.
    assert all(later.usage.cached >= reply.usage.input - 6 for reply, later in zip(replies, replies[3:], strict=False))
    # The last token of a reply is never fed.
    assert sum(rows * count for rows, count in shapes) == sum(
        r.usage.input - r.usage.cached + r.usage.output - 1 for r in replies
    )
    assert shapes.count((3, 1)) >= 4 * 3
    assert len(read) == len(set(read)) == 9
    with opened(tiny(family), reuse=False) as backend:
        assert texts(ask(backend, requests)) == texts(replies)


def test_a_frame_is_read_and_encoded_once_when_it_returns(tiny, tmp_path, monkeypatch):
    read, encoded, load = [], [], frames.load_image
    monkeypatch.setattr(frames, "load_image", lambda image: read.append(image.digest) or load(image))
    shown = [frame(tmp_path, n, (64, 64)) for n in range(3)]
    requests = [Request((say("user", f"{n}.", *shown[n:], *shown[:n], "Why?"),), SHORT) for n in range(3)]
    with opened(tiny("smolvlm")) as backend:
        tower = backend.model.loaded.model.model.vision_model
        tower.register_forward_hook(lambda _, __, out: encoded.append(len(out.last_hidden_state)))
        first = ask(backend, requests)
        assert (len(read), encoded) == (3, [3])
        monkeypatch.setattr(features, "_KEPT_BYTES", 0)
        assert texts(ask(backend, requests)) == texts(first)
        assert sum(encoded) > 3


def test_a_batch_holds_its_prefix_once_and_frees_what_has_ended(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(kv_cache, "_BLOCK", 0)
    monkeypatch.setattr(kv_cache, "_GROWTH", 1)
    with opened(tiny("qwen3_vl")) as backend:
        replies = ask(backend, group(tmp_path, questions=8))
        cache = backend.model.path._cache
    assert held(cache) / 512 <= sum(r.usage.input - r.usage.cached + r.usage.output for r in replies)
    assert cache.used == replies[-1].usage.input


def test_sampling_depends_on_the_seed_and_not_on_the_batch(tiny, compare, tmp_path):
    requests = group(tmp_path, questions=3, decoding=Decoding(6, 1.0, 1))
    together = texts(compare(tiny("qwen2_vl"), requests))
    with opened(tiny("qwen2_vl")) as backend:
        assert texts(ask(backend, requests[2:])) == together[2:]
        assert texts(ask(backend, [replace(r, decoding=Decoding(6, 1.0, 2)) for r in requests])) != together


def test_a_reply_that_ends_gives_its_place_to_the_next(tmp_path):
    with opened(stopping("qwen3_vl", tmp_path / "model"), batch_size=3) as backend:
        shapes = passes(backend)
        replies = ask(backend, group(tmp_path, questions=12))
    assert {reply.finish for reply in replies} == {"stop", "length"}
    last_prompt = max(n for n, (_, count) in enumerate(shapes) if count > 1)
    assert {rows for rows, count in shapes[:last_prompt] if count == 1} == {3}


@pytest.mark.parametrize("size", [3, 16])
def test_a_sliding_window(size, compare, tmp_path):
    window = {"use_sliding_window": True, "sliding_window": size, "max_window_layers": 0}
    assert compare(tiny_model("qwen2_vl", tmp_path / "m", text=window), group(tmp_path, questions=2))[1].usage.cached


def test_positions_that_change_with_the_length_lead_to_the_plain_path(tmp_path):
    factors = {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8, "original_max_position_embeddings": 128}
    rope = {"rope_type": "longrope", "rope_theta": 10000.0, "factor": 4.0} | factors
    model = tiny_model("smolvlm", tmp_path / "m", text={"rope_parameters": rope})
    assert "length of the prompt" in plain_because(model, group(tmp_path, questions=2))


def _limit(monkeypatch, too_much, error=torch.OutOfMemoryError):
    """Memory runs out in the second layer, when the first has already stored its keys."""
    failures = []
    for kind in (attention.PromptPass, attention.ReplySteps):

        def limited(self, index, query, *rest, attend=kind.attend):
            if index == 1 and too_much(query.shape[0], query.shape[2], self._cache.used):
                failures.append(query.shape[0])
                raise error("out of memory")
            return attend(self, index, query, *rest)

        monkeypatch.setattr(kind, "attend", limited)
    return failures


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError])
def test_running_out_of_memory_shrinks_the_batch(error, tiny, compare, tmp_path, monkeypatch):
    failures = _limit(monkeypatch, lambda rows, count, used: rows > 2, error)
    compare(tiny("qwen3_vl"), group(tmp_path, questions=8, decoding=Decoding(6, 1.0)))
    assert failures == [8, 4]


def test_and_then_the_batch_grows_back(tiny, tmp_path, monkeypatch):
    failures = _limit(monkeypatch, lambda rows, count, used: rows > 2 and not failures)
    with opened(tiny("qwen3_vl"), batch_size=4) as backend:
        shapes = passes(backend)
        ask(backend, group(tmp_path, questions=10))
    steps = [rows for rows, count in shapes if count == 1]
    assert (steps[:2], steps[-1] > 1, max(steps[2:])) == ([4, 2], True, 4)


def test_then_the_pieces_and_never_the_input(tiny, compare, tmp_path, monkeypatch):
    failures = _limit(monkeypatch, lambda rows, count, used: count > 128)
    compare(tiny("qwen2_vl"), group(tmp_path, questions=2))
    assert failures


def test_a_request_that_never_fits_fails_alone(tiny, tmp_path, monkeypatch):
    _limit(monkeypatch, lambda rows, count, used: used > 400)
    requests = group(tmp_path, questions=3)
    requests[1] = Request((*requests[1].messages[:-1], say("user", "Where? " * 200)), SHORT, requests[1].shared)
    with opened(tiny("qwen3_vl")) as backend:
        first, large, last = ask(backend, requests)
        assert texts([first, last]) == texts(ask(backend, requests[::2]))
    assert isinstance(large, Failure)
    assert "out of memory" in large.message
    assert "--max-frames" in large.message


def test_a_batch_is_sized_by_the_free_memory(tiny, tmp_path, monkeypatch):
    requests = group(tmp_path, questions=6) + group(tmp_path, 40, questions=6)
    with opened(tiny("qwen3_vl")) as backend:
        expected = texts(ask(backend, requests))
    with opened(tiny("qwen3_vl")) as backend:
        each = 2 * 2 * 2 * 16 * 4  # layers, keys and values, heads, width, bytes
        monkeypatch.setattr(kv_cache, "room_for_cache", lambda device, held: 600 * each)  # a third is for growing
        _limit(monkeypatch, lambda rows, count, used: used > 400 and pytest.fail("more than there is"))
        shapes = passes(backend)
        replies = [reply for results in backend.complete(jobs(requests)) for _, reply in results]
    assert sorted(texts(replies)) == sorted(expected)
    assert 1 < max(rows for rows, _ in shapes) < 6
    assert sum(reply.usage.cached > 100 for reply in replies) == 10


def test_a_full_cache_has_room_for_the_layer_that_growing_holds_twice(tiny, tmp_path, monkeypatch):
    room, peaks, write = 600 * 512, [], kv_cache.SharedKVCache.write

    def watched(self, *given):
        before = held(self)
        layer = write(self, *given)
        if held(self) > before:
            peaks.append(before + layer.nbytes)
        return layer

    with opened(tiny("qwen3_vl")) as backend:
        monkeypatch.setattr(kv_cache, "room_for_cache", lambda device, held: room)
        monkeypatch.setattr(kv_cache.SharedKVCache, "write", watched)
        ask(backend, group(tmp_path, questions=6) + group(tmp_path, 40, questions=6))
    assert 0.7 * room < max(peaks) <= room


def test_one_reply_that_overflows_does_not_spoil_the_others(tiny, tmp_path):
    requests = group(tmp_path, questions=3)
    requests[1] = Request((*requests[1].messages[:-1], say("user", "~")), SHORT, requests[1].shared)
    with opened(tiny("qwen3_vl")) as backend:
        expected = ask(backend, requests[::2])
        (token,) = backend.model.loaded.processor.tokenizer.encode("~")
        backend.model.loaded.model.get_input_embeddings().weight.data[token] = torch.inf
        first, overflowed, last = ask(backend, requests)
    assert "not a number" in overflowed.message
    assert texts([first, last]) == texts(expected)


def test_the_first_prompt_takes_no_spare_slots_while_their_size_is_unknown():
    """With a quarter more, a prompt that just fits a GPU would run out of memory at every try."""
    from egoqa.harness.models.hf.reuse.kv_cache import SharedKVCache

    cache, keys = SharedKVCache(), torch.zeros(100, 1, 2)
    slots = torch.from_numpy(cache.take(100))
    assert len(cache.write(0, slots, keys, keys)) == 100
