"""First contact with a GPU. The driver and torch's answers about it are stand-ins."""

import ctypes
import json
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from models.hf.support import ask, group, opened, texts

from egoqa.errors import EgoqaError
from egoqa.harness.models.hf import devices
from egoqa.harness.models.hf.provider import HuggingFace
from egoqa.harness.models.spec import ModelSpec

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from egoqa.harness.models.hf import cpu, loading, memory  # noqa: E402

# As cuda.h declares them. Card 0 is like a T4, and card 1 like an A100.
DRIVER = """
#include <stddef.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 75 ? 7 + device : attribute == 76 ? 5 - 5 * device : 0;
    return 0;
}
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = (size_t)(device ? 80 : 16) << 30; return 0; }
"""


@pytest.fixture
def driver(tmp_path, monkeypatch):
    if not shutil.which("cc"):
        pytest.skip("the stand-in for the driver needs a C compiler")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "cuda.so"], input=DRIVER.encode(), check=True
    )
    monkeypatch.setattr(devices, "_driver", lambda: ctypes.CDLL(tmp_path / "cuda.so"))


def test_the_dtype_is_one_that_the_card_has(driver):
    assert devices.cards("cuda") == [(16 << 30, (7, 5)), (80 << 30, (8, 0))]
    chosen = [devices.default_dtype(device) for device in (None, "cuda:0", "cuda:1", "cpu")]
    assert chosen == ["float16", "float16", "bfloat16", "float32"]


def test_replies_that_an_older_card_gave_in_bfloat16_are_still_found(driver, tiny):
    provider = HuggingFace(ModelSpec("hf", str(tiny("qwen3_vl"))))
    known = provider.identify(None, None, True) | {"dtype": "bfloat16"}
    assert provider.identify(None, known, True) == known
    assert provider.identify(None, known | {"weights": "others"}, True)["dtype"] == "float16"


@pytest.mark.skipif(torch.cuda.is_available() or torch.backends.mps.is_available(), reason="torch can use a GPU here")
def test_a_gpu_that_torch_cannot_use_stops_the_run(driver, tiny):
    with pytest.raises(EgoqaError, match=r"has a GPU, but torch .* --device cpu"), opened(tiny("smolvlm"), device=None):
        pass
    assert loading.pick_device("cpu") == "cpu"


def test_a_model_is_spread_only_if_one_card_is_too_small(tiny, monkeypatch):
    empty = loading.outline(str(tiny("qwen3_vl"))).model
    weights = memory.weight_bytes(empty, "float32")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)

    def placement(room):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (memory.HEADROOM + room, 80 << 30))
        return loading._placement(empty, "float32")

    assert placement(1 << 30) == {"device_map": "cuda"}
    assert placement(weights) == {"device_map": "balanced", "max_memory": {0: weights, 1: weights}}
    with pytest.raises(EgoqaError, match="the 2 GPUs have room for"):
        placement(weights // 3)


def test_the_engine_works_through_the_hooks_that_spread_a_model(tiny, tmp_path, monkeypatch):
    import accelerate

    requests = group(tmp_path, questions=3)
    with opened(tiny("qwen3_vl")) as backend:
        expected = texts(ask(backend, requests))
    parts = ("model.visual", "model.language_model", "lm_head")
    hooked = partial(accelerate.dispatch_model, device_map=dict.fromkeys(parts, "cpu"), force_hooks=True)
    monkeypatch.setattr(cpu, "speed_up", hooked)
    with opened(tiny("qwen3_vl")) as backend:
        replies = ask(backend, requests)
    assert (texts(replies), replies[1].usage.cached > 0) == (expected, True)


@pytest.mark.slow
def test_a_quantised_checkpoint_runs_with_reuse(tiny, tmp_path):
    pytest.importorskip("bitsandbytes")
    four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, llm_int8_skip_modules=["model.visual", "lm_head"])
    folder = shutil.copytree(tiny("qwen3_vl"), tmp_path / "model")
    loader = transformers.AutoModelForImageTextToText
    loader.from_pretrained(tiny("qwen3_vl"), quantization_config=four_bits, device_map="cpu").save_pretrained(folder)
    found = []
    for reuse in (False, True):
        with opened(folder, reuse=reuse) as backend:
            found.append(ask(backend, group(tmp_path, questions=3)))
    assert texts(found[0]) == texts(found[1])
    assert found[1][1].usage.cached


def test_a_quantised_checkpoint_names_the_package_that_it_needs(tiny, tmp_path):
    file = shutil.copytree(tiny("qwen2_vl"), tmp_path / "model") / "config.json"
    awq = {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 32}}
    file.write_text(json.dumps(json.loads(file.read_text()) | awq))
    with pytest.raises(EgoqaError, match="pip install"), opened(file.parent):
        pass


@pytest.mark.parametrize(
    ("quantisation", "capability", "expanded"),
    [
        ({"quant_method": "compressed-tensors"}, (9, 0), True),
        ({"quant_method": "fp8"}, (8, 6), True),
        ({"quant_method": "fp8"}, (8, 9), False),
        ({"quant_method": "awq", "bits": 4}, (7, 5), False),
    ],
)
def test_weights_that_transformers_expands_count_in_full(quantisation, capability, expanded, tiny, monkeypatch):
    empty = loading.outline(str(tiny("qwen3_vl"))).model
    full = memory.weight_bytes(empty, "bfloat16")
    monkeypatch.setattr(devices, "cards", lambda device: [devices.Card(24 << 30, capability)])
    empty.config.quantization_config = quantisation
    assert (memory.weight_bytes(empty, "bfloat16") == full) == expanded


@pytest.mark.parametrize("reuse", [False, True])
def test_a_model_with_no_room_for_a_short_prompt_stops_the_run(reuse, tiny, monkeypatch):
    def expanding(*_, **__):
        raise torch.OutOfMemoryError("out of memory")

    def loaded(*given, **more):
        found = loading.load(*given, **more)
        found.model.config.quantization_config = {"quant_method": "compressed-tensors"}
        found.model.register_forward_pre_hook(expanding)
        return found

    monkeypatch.setattr("egoqa.harness.models.hf.backend.load", loaded)
    with pytest.raises(EgoqaError, match="no memory for a short prompt"), opened(tiny("qwen3_vl"), reuse=reuse):
        pass


def test_a_download_reports_its_progress(tmp_path, capfd):
    from huggingface_hub.file_download import http_get

    (tmp_path / "weights").write_bytes(bytes(30 << 20))
    notes = []
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.handle_request).start()
        with open(tmp_path / "copy", "wb") as copy:
            bars = loading.progress("owner/name", notes.append)
            http_get(f"http://127.0.0.1:{server.server_port}/weights", copy, tqdm_class=bars)
    assert notes == ["Downloading owner/name: 0 of 31 MB."]
    assert "%" not in capfd.readouterr().err


@pytest.mark.parametrize("family", ["smolvlm", "qwen3_vl"])
def test_the_cpu_s_faster_kernels_give_the_same_logits(family, tiny, tmp_path, monkeypatch, logits):
    if not cpu._has_onednn(torch.float32):
        pytest.skip("oneDNN is not used on this processor")
    found, used, linear = [], set(), cpu._linear
    monkeypatch.setattr(cpu, "_linear", lambda *given: used.add(given[3:]) or linear(*given))
    for smallest in (1 << 30, 1):
        monkeypatch.setattr(cpu, "_SMALLEST_WEIGHT", smallest)
        monkeypatch.setattr(cpu, "_FEWEST_TOKENS", smallest)
        with opened(tiny(family)) as backend:
            ask(backend, group(tmp_path, questions=2))
        found.append(logits())
    torch.testing.assert_close(*found, atol=1e-3, rtol=0)
    assert used == {(), (False,), (True,)}  # attention, a plain layer, and one with its GELU


@pytest.mark.parametrize("packed", [False, True])
def test_the_cpu_s_faster_kernels_leave_layers_of_compressed_tensors_alone(packed):
    """That library keeps torch's class, but gives the layer a forward of its own, and may pack its weight away."""
    up, down = torch.nn.Linear(256, 512), torch.nn.Linear(512, 256)
    up.forward = partial(torch.nn.functional.linear, weight=up.weight)
    if packed:
        del up.weight
    block, inputs = torch.nn.Sequential(up, transformers.activations.GELUTanh(), down), torch.randn(2, 256)
    block.device, expected = inputs.device, block(inputs)
    cpu.speed_up(block)
    torch.testing.assert_close(block(inputs), expected)
