from functools import cache

import pytest

from kit.tiny import real_model, tiny_adapter, tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a family's model, which tests must not change."""
    pytest.importorskip("transformers")
    return cache(lambda family: tiny_model(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def adapter(tiny, tmp_path_factory):
    pytest.importorskip("peft")
    return cache(lambda family: str(tiny_adapter(tiny(family), tmp_path_factory.mktemp("adapter"))))


@pytest.fixture(scope="session")
def real(shared, tmp_path_factory):
    """The folder of a published model's small files with tiny weights, which tests must not change."""
    pytest.importorskip("transformers")
    return cache(lambda name: real_model(shared / "data/models" / name, tmp_path_factory.mktemp("real")))


@pytest.fixture
def logits(monkeypatch):
    """Calling it gives the logits of every step since the last call, by request."""
    torch = pytest.importorskip("torch")
    from egoqa.harness.models.hf import plain, replies
    from egoqa.harness.models.hf.reuse import engine

    seen = {}

    def recording(growing, scores):
        for reply, row in zip(growing, scores, strict=True):
            seen[reply.seed] = [*(seen[reply.seed] if reply.tokens else ()), row.clone()]
        return replies.choose(growing, scores)

    def collected():
        found = {seed: torch.stack(steps) for seed, steps in seen.items()}
        seen.clear()
        return found

    for path in (engine, plain):
        monkeypatch.setattr(path, "choose", recording)
    return collected


@pytest.fixture
def unprobed(monkeypatch):
    """The engine is used whatever the probe would say, and without the time that it takes."""
    monkeypatch.setattr("egoqa.harness.models.hf.reuse.probe.mismatch", lambda *arguments: None)
