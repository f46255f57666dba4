"""What is known of a model without loading it. None of this needs torch."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
from models.hf.support import jobs

from egoqa import errors
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Decoding, Request, say
from egoqa.harness.models.base import Context
from egoqa.harness.models.hf import devices
from egoqa.harness.models.hf.provider import HuggingFace
from egoqa.harness.models.spec import ModelSpec

COMMIT = "c0ffee" + "0" * 34


def provider(name, **options):
    return HuggingFace(ModelSpec("hf", str(name), **options))


def identify(name, known=None, online=True, **options):
    return provider(name, **options).identify(None, known, online)


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name.replace("__", ".")).write_text(json.dumps(content))
    return folder


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "m", config__json={"model_type": "qwen3_vl"}, model__safetensors=1, tokenizer__json=1)


@pytest.fixture
def lora(tmp_path):
    config = {"r": 4, "target_modules": ["q", "v"], "base_model_name_or_path": "/here"}
    return write(tmp_path / "a", adapter_config__json=config, adapter_model__safetensors=1)


def test_the_same_weights_elsewhere_are_the_same_model(model, lora, tmp_path):
    before = identify(model, adapter=str(lora))
    moved, moved_lora = shutil.move(model, tmp_path / "n"), shutil.move(lora, tmp_path / "b")
    for folder in (moved, moved_lora):
        write(folder, README__md=1, training_args__bin=1, **{"egoqa-training__json": 1})
        write(folder / "checkpoint-5", model__safetensors=2)
    write(moved_lora, adapter_config__json={"r": 4, "target_modules": ["v", "q"], "base_model_name_or_path": "/there"})
    assert identify(moved, adapter=str(moved_lora)) == before
    assert str(tmp_path) not in json.dumps(before)


@pytest.mark.parametrize(
    "name", ["model__safetensors", "tokenizer__json", "chat_template__jinja", "preprocessor_config__json"]
)
def test_a_file_that_matters_changes_the_identity(name, model):
    before = identify(model)
    write(model, **{name: 2})
    assert identify(model, before) != before
    assert identify(model, before, online=False) != before


def test_so_do_the_adapter_and_the_dtype(model, lora):
    found = [identify(model, dtype="float32"), identify(model, dtype="float16"), identify(model, adapter=str(lora))]
    found.append(identify(model, adapter=str(write(lora, adapter_model__safetensors=2))))
    found.append(identify(model, adapter=str(write(lora, adapter_config__json={"r": 8}))))
    assert len({json.dumps(identity) for identity in found}) == 5


def test_the_dtype_follows_the_device(model, monkeypatch):
    for gpu, expected in ((True, "bfloat16"), (False, "float32")):
        monkeypatch.setattr(devices, "has_gpu", lambda gpu=gpu: gpu)
        assert identify(model)["dtype"] == expected
        assert identify(model, device="cpu")["dtype"] == "float32"
        assert identify(model, device="cuda:1")["dtype"] == "bfloat16"


def test_offline_what_is_absent_comes_from_the_last_run(model, lora):
    known = identify(model, adapter=str(lora), device="cuda")
    for gone in (lora, model):
        assert identify(model, known, online=False, adapter=str(lora), device="cpu") == known
        shutil.rmtree(gone)
        assert identify(model, known, online=False, adapter=str(lora), device="cpu") == known
        assert identify(model, None, online=False, adapter=str(lora)) is None


def test_bad_paths_are_explained(model, lora, tmp_path):
    cases = [
        (tmp_path / "none", {}, "no such model folder"),
        (tmp_path, {}, "no config.json"),
        (lora, {}, "pass this as --adapter"),
        (write(tmp_path / "bare", config__json={"model_type": "x"}), {}, "no weights"),
        (write(tmp_path / "odd", config__json={}), {}, "no model_type"),
        (model, {"adapter": str(tmp_path / "none")}, "no such adapter folder"),
        (model, {"adapter": str(model)}, "no adapter_config.json"),
        (model, {"revision": "main"}, "is a folder"),
        (model, {"device": "gpu"}, "--device must be"),
    ]
    for name, options, message in cases:
        with pytest.raises(EgoqaError, match=message):
            identify(name, **options)


def test_without_the_hub_the_local_copy_is_used_and_torch_is_never_imported(tmp_path):
    repository = tmp_path / "hub" / "models--owner--kept"
    write(repository / "snapshots" / COMMIT, config__json={"model_type": "smolvlm"})
    (write(repository / "refs") / "main").write_text(COMMIT)
    script = """
import json, sys
from egoqa.harness.models.spec import ModelSpec
from egoqa.harness.models.hf.provider import HuggingFace
assert "huggingface_hub" not in sys.modules
providers = [HuggingFace(ModelSpec("hf", name, device="cpu")) for name in ("owner/kept", "owner/absent")]
print(json.dumps([p.identify(None, None, online) for p in providers for online in (True, False)]))
assert not {"torch", "transformers"} & sys.modules.keys()
"""
    env = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, check=True)
    kept = {"architecture": "smolvlm", "repository": "owner/kept", "commit": COMMIT, "dtype": "float32"}
    assert json.loads(done.stdout) == [kept, kept, None, None]


def test_video_llava_s_defaults_need_no_weights(tmp_path):
    special = {"video_input": "native", "max_frames": 8, "resolution": 224}.items()
    tuned = write(tmp_path / "tuned", config__json={"model_type": "video_llava"}, model__safetensors=1)
    assert provider("LanguageBind/Video-LLaVA-7B-hf").defaults().items() >= special
    assert provider(tuned).defaults().items() >= special
    known = identify(tuned)
    shutil.rmtree(tuned)
    (elsewhere := provider(tuned)).identify(None, known, online=False)
    assert elsewhere.defaults().items() >= special
    assert provider("Qwen/Qwen3-VL-4B-Instruct").defaults()["video_input"] == "images"


def test_frame_tokens_follow_the_architecture():
    names = ("Qwen/Qwen3-VL-4B-Instruct", "Qwen/Qwen2-VL-7B-Instruct", "HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    assert [provider(name).frame_tokens(128_000, Decoding()) for name in names] == [127, 165, 67]


@pytest.mark.parametrize("decoding", [Decoding(thinking="high"), Decoding(media_resolution="low")])
def test_settings_that_would_be_ignored_are_refused(decoding, model):
    (model / "chat_template.jinja").write_text("{{ messages[-1].content[0].text }}")
    (local := provider(model)).identify(None, None, True)
    with pytest.raises(EgoqaError, match=r"--thinking|--max-pixels"):
        local.check(jobs([Request((say("user", "Where?"),), decoding)])[0])


def test_a_missing_extra_names_the_command(model, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None if name == "torch" else find_spec(name))
    with pytest.raises(EgoqaError, match=r"pip install .*\[local\]"):
        provider(model).open(Context(identify(model), None, None, print))
