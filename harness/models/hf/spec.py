"""The options of `hf/` models."""

from functools import partial

from egoqa.harness.core.options import Need, option
from egoqa.harness.models.spec import ModelSpec

_local = partial(option, heading="Local models", needs=Need.PROVIDER, recorded=False)


class LocalSpec(ModelSpec):
    dtype: str | None = _local(
        str, "A local model's number format.", choices=("float32", "bfloat16", "float16"), recorded=True,
        usual="bfloat16 on a GPU that has it, else float16; float32 on a CPU",
    )  # fmt: skip
    device: str | None = _local(str, "cuda, cuda:N, mps or cpu.", usual="a GPU if there is one")
    reuse: bool = _local(bool, "Compute the start that prompts share, such as their examples, only once.", True)
    batch_size: int | None = _local(int, "Most questions that a local model answers at once.")
    workers: int = _local(int, "Run N copies of a local model side by side. hf/ models need Ray for that.", 1)
    ray_address: str | None = _local(str, "Run --workers on this Ray cluster.", metavar="ADDRESS", personal=True)
