"""The private names of other libraries that egoqa uses. When one moves, mend its one user and the version bounds."""

import re
from pathlib import Path

import pytest

from egoqa import api

USERS = {
    "torch.ops.": "harness/models/hf/cpu.py",
    "._attn_implementation": "harness/models/hf/reuse/attention.py",
    "._n_gpu": "harness/train/trainer.py",
    "ray._private": "harness/models/hf/cluster.py",
}


def test_each_is_used_in_one_file():
    root = Path(api.__file__).resolve().parents[1]
    sources = {file.relative_to(root).as_posix(): file.read_text() for file in root.glob("harness/**/*.py")}
    for name, user in USERS.items():
        assert [file for file, source in sources.items() if name in source] == [user]
    private = re.compile(r"\b(torch|transformers|peft)[\w.]*\._[a-z]")
    assert {file for file, source in sources.items() if private.search(source)} <= set(USERS.values())


def test_torch_s_attention_with_softmax_sums():
    torch = pytest.importorskip("torch")
    query, key, value = torch.randn(3, 1, 2, 5, 8)
    mixed, sums = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(query, key, value, scale=0.5)
    scores = query @ key.mT * 0.5
    torch.testing.assert_close((mixed, sums), (scores.softmax(-1) @ value, scores.logsumexp(-1)))


def test_torch_s_onednn_product():
    torch = pytest.importorskip("torch")
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    inputs, weight, bias = torch.randn(3, 8), torch.randn(4, 8), torch.randn(4)
    expected = torch.nn.functional.gelu(inputs @ weight.T + bias, approximate="tanh")
    torch.testing.assert_close(torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "gelu", [], "tanh"), expected)
    assert isinstance(torch.ops.mkldnn._is_mkldnn_bf16_supported(), bool)


def test_transformers_attention_setting(tiny):
    from egoqa.harness.models.hf.loading import outline

    model = outline(str(tiny("smolvlm"))).model
    model.set_attn_implementation("eager")
    assert model.config.get_text_config()._attn_implementation == "eager"


def test_the_trainer_s_count_of_gpus(tmp_path):
    transformers = pytest.importorskip("transformers")
    arguments = transformers.TrainingArguments(str(tmp_path), use_cpu=True)
    assert arguments.n_gpu == 0
    arguments._n_gpu = 3
    assert arguments.n_gpu == 3


def test_ray_s_start_up_and_printing():
    pytest.importorskip("ray")
    import inspect

    from ray._private import node, ray_constants, worker

    assert isinstance(ray_constants.ENABLE_RAY_CLUSTER, bool)
    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)
    assert '"is_err"' in inspect.getsource(worker.print_to_stdstream)
