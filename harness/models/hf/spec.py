"""The options of `hf/` models."""

from functools import partial

from egoqa.harness.core.options import Need, option
from egoqa.harness.models.spec import ModelSpec

_local = partial(option, heading="Local models", needs=Need.PROVIDER, recorded=False)


class LocalSpec(ModelSpec):
    dtype: str | None = _local(
        str, "A local model's number format.  [default: bfloat16 on a GPU]", choices=("float32", "bfloat16", "float16"),
        recorded=True,
    )  # fmt: skip
    device: str | None = _local(str, "cuda, cuda:N, mps or cpu.  [default: the best there is]")
    reuse: bool = _local(bool, "Compute a local model's shared prefix once.", True)
    batch_size: int | None = _local(int, "Most questions that a local model answers at once.")
    workers: int = _local(int, "Run N copies of a local model side by side. hf/ models need Ray for that.", 1)
    ray_address: str | None = _local(str, "An existing Ray cluster.", metavar="ADDRESS", personal=True)
