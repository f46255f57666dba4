from functools import cache

import pytest

from kit.tiny import EXACT, tiny_model
from kit.videos import write_qaego4d


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A family's model as `--model` names it."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("peft")
    torch.set_num_threads(1)  # more threads only get in each other's way at this size
    return cache(lambda family: f"hf/{tiny_model(family, tmp_path_factory.mktemp(family))}")


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """QaEgo4D with six questions a split. Do not change it."""
    return write_qaego4d(tmp_path_factory.mktemp("qaego4d"))


@pytest.fixture
def seen(clips):
    """What training and evaluation share."""
    return {"task": "qaego4d-close", "data": str(clips), "max_frames": 2, "resolution": 64, **EXACT}


@pytest.fixture
def quick(seen):
    """Four steps, of four and two questions in turn."""
    lora = {"tune": "lora", "rank": 4, "alpha": 8, "learning_rate": 5e-3, "warmup_steps": 0}
    return seen | lora | {"out": "out", "epochs": 2, "effective_batch": 4, "gradient_checkpointing": False}


@pytest.fixture
def hollow(tmp_path, monkeypatch):
    """A model folder that has an identity and cannot be loaded, so whatever is reported was found before loading."""
    monkeypatch.setattr("egoqa.api.training.require", lambda *names: None)
    (folder := tmp_path / "hollow").mkdir()
    (folder / "config.json").write_text('{"model_type": "qwen3_vl"}')
    (folder / "model.safetensors").write_text("no weights")
    return f"hf/{folder}"
