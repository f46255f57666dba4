"""Replies, failures and loading."""

import json
import shutil
from pathlib import Path

import pytest
from models.hf.support import ask, group, opened

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Decoding, Request, Response, say
from egoqa.harness.models.base import Context, Failure
from egoqa.harness.models.hf.provider import HuggingFace
from egoqa.harness.models.spec import ModelSpec
from kit.tiny import DEVICE, OTHER, tiny_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

both_paths = pytest.mark.parametrize("reuse", [False, True])


def test_the_plain_path_is_greedy_generate_whatever_the_checkpoint_prefers(tiny, tmp_path):
    model = shutil.copytree(tiny("qwen3_vl"), tmp_path / "model")
    preferences = {"do_sample": True, "temperature": 2.0, "repetition_penalty": 0.2}
    (model / "generation_config.json").write_text(json.dumps(preferences))
    request = group(tmp_path)[0]
    with opened(model, reuse=False) as backend:
        (reply,) = ask(backend, [request])
        encoder = backend.model.encoder
    inputs = encoder.encode(request.messages).inputs
    reference = transformers.AutoModelForImageTextToText.from_pretrained(tiny("qwen3_vl"))
    expected = reference.generate(**inputs, do_sample=False, max_new_tokens=6)[0, reply.usage.input :]
    assert reply.text == encoder.processor.decode(expected, skip_special_tokens=True).strip()
    assert (reply.finish, reply.usage.output, reply.usage.cached) == ("length", 6, 0)
    assert reply.latency > 0
    assert reply.peak_memory > 1 << 20


def test_the_device_is_said_and_recorded(tiny, tmp_path):
    notes = []
    with opened(tiny(OTHER), notes.append) as backend:
        (reply,) = ask(backend, group(tmp_path, questions=1))
    name = torch.cuda.get_device_name() if DEVICE == "cuda" else DEVICE.upper()
    assert (notes, reply.device) == ([f"hf/{tiny(OTHER)} runs on {name} in float32."], name)


def test_a_program_s_logging_and_allocator_are_left_alone(tiny, monkeypatch, caplog):
    monkeypatch.delenv("EGOQA_KEEP_FREED_MEMORY", raising=False)
    monkeypatch.setattr("egoqa.harness.models.hf.cpu.ctypes", None)
    caplog.set_level("INFO", "transformers")
    with opened(tiny(OTHER)):
        assert transformers.logging.get_verbosity() == transformers.logging.INFO


def test_no_kernel_is_fetched_from_the_hub(tiny):
    with opened(tiny(OTHER)) as backend:
        assert not backend.model.loaded.model.use_kernels


def test_a_word_counts_by_its_likeliest_spelling(tiny, tmp_path):
    request = group(tmp_path, decoding=Decoding(1, choices=("Yes", "No")))[1]
    with opened(tiny("qwen3_vl")) as backend:
        (reply,) = ask(backend, [request])
        encoder, model = backend.model.encoder, backend.model.loaded.model
    scores = model(**encoder.encode(request.messages).to(model)).logits[0, -1].log_softmax(0)
    words = {token: text.removeprefix("Ġ") for text, token in encoder.processor.tokenizer.get_vocab().items()}
    spelled = {c: [token for token, word in words.items() if word in (c, c.lower(), c.upper())] for c in reply.values}
    assert min(map(len, spelled.values())) > 1
    assert reply.values == pytest.approx({c: scores[tokens].max().item() for c, tokens in spelled.items()}, abs=1e-3)


@both_paths
def test_choices_sum_both_spellings_in_one_pass(reuse, tiny, tmp_path):
    request = group(tmp_path, decoding=Decoding(1, choices=("A", "B")))[1]
    with opened(tiny("qwen3_vl"), reuse=reuse) as backend:
        (reply,) = ask(backend, [request])
        encoder, model = backend.model.encoder, backend.model.loaded.model
    chances = model(**encoder.encode(request.messages).to(model)).logits[0, -1].softmax(0)
    spelled = {letter: encoder.processor.tokenizer.convert_tokens_to_ids([letter, f"Ġ{letter}"]) for letter in "AB"}
    assert reply.values == pytest.approx({k: chances[v].sum().log().item() for k, v in spelled.items()}, abs=1e-3)
    assert (reply.text, reply.finish, reply.usage.output) == ("", "stop", 0)


@both_paths
def test_letters_that_tie_in_bfloat16_are_told_apart(reuse, tiny, tmp_path):
    request = group(tmp_path, decoding=Decoding(1, choices=("A", "B")))[1]
    with opened(tiny("qwen3_vl"), reuse=reuse, dtype="bfloat16") as backend:
        head, tokenizer = backend.model.loaded.model.lm_head.weight.data, backend.model.loaded.processor.tokenizer
        a, b = (tokenizer.convert_tokens_to_ids([letter, f"Ġ{letter}"]) for letter in "AB")
        head[a + b] = head[a[0]].clone()
        head[a, 0], head[b, 0] = 0, 1e-4
        (reply,) = ask(backend, [request])
    assert 0 < abs(reply.values["A"] - reply.values["B"]) < 1e-3


@both_paths
def test_a_request_past_the_context_fails_and_is_not_cut(reuse, tmp_path):
    model = tiny_model("qwen2_vl", tmp_path / "model", text={"max_position_embeddings": 64}, endless=True)
    short = Request((say("user", "Where?"),), Decoding(max_tokens=500))
    with opened(model, reuse=reuse) as backend:
        long, fits = ask(backend, [group(tmp_path)[0], short])
    assert isinstance(long, Failure)
    assert "context holds 64" in long.message
    assert "--support-frames" in long.message
    assert (fits.finish, fits.usage.input + fits.usage.output) == ("length", 64)


@both_paths
def test_a_frame_that_changed_fails_only_its_question(reuse, tiny, tmp_path):
    requests = group(tmp_path, questions=3)
    Path(path := requests[1].messages[-1].parts[0].path).write_bytes(b"other")
    with opened(tiny("smolvlm"), reuse=reuse) as backend:
        outcomes = ask(backend, requests)
    assert [type(outcome) for outcome in outcomes] == [Response, Failure, Response]
    assert path in outcomes[1].message


@both_paths
def test_overflow_is_a_failure_and_not_a_reply(reuse, tiny, tmp_path):
    with opened(tiny("smolvlm"), reuse=reuse) as backend:
        backend.model.loaded.model.lm_head.weight.data[5] = torch.nan
        (outcome,) = ask(backend, group(tmp_path, questions=1))
    assert "--dtype" in outcome.message


def test_the_identity_s_dtype_is_loaded(tiny, tmp_path):
    provider = HuggingFace(ModelSpec("hf", str(tiny("qwen3_vl")), device=DEVICE))
    identity = provider.identify(None, None, True) | {"dtype": "bfloat16"}
    backend = provider.open(Context(identity, None, None, print))
    assert backend.model.loaded.model.dtype == torch.bfloat16
    assert [reply.usage.output for reply in ask(backend, group(tmp_path, questions=2))] == [6, 6]
    backend.close()


def test_weights_that_changed_since_they_were_identified_are_refused(tmp_path):
    provider = HuggingFace(ModelSpec("hf", str(tiny_model("smolvlm", tmp_path))))
    identity = provider.identify(None, None, True)
    tiny_model("smolvlm", tmp_path, seed=1)
    with pytest.raises(EgoqaError, match="not the weights"):
        provider.open(Context(identity, None, None, print))


def test_broken_checkpoints_are_named(tiny, tmp_path):
    from safetensors.torch import load_file, save_file

    weights = shutil.copytree(tiny("smolvlm"), tmp_path / "model") / "model.safetensors"
    save_file({name: value for name, value in load_file(weights).items() if "lm_head" not in name}, weights)
    with pytest.raises(EgoqaError, match=r"lacks 1 .* lm_head"), opened(weights.parent):
        pass
    save_file(load_file(tiny("smolvlm") / weights.name) | {"lm_head.weight_scale": torch.ones(1)}, weights)
    with pytest.raises(EgoqaError, match="quantised in a way that transformers ignores"), opened(weights.parent):
        pass
    weights.write_bytes(weights.read_bytes()[:1000])
    with pytest.raises(EgoqaError, match=f"cannot load {weights.parent}"), opened(weights.parent):
        pass


def test_another_model_s_adapter_is_refused(tiny, adapter):
    with (
        pytest.raises(EgoqaError, match="cannot put the adapter"),
        opened(tiny("smolvlm"), adapter=adapter("qwen3_vl")),
    ):
        pass


def test_an_absent_device_is_named(tiny):
    with pytest.raises(EgoqaError, match="--device cuda:63"), opened(tiny("smolvlm"), device="cuda:63"):
        pass
