"""The options of `vllm/` models, and what the user's own flags for the server mean to egoqa."""

import re
import shlex
from typing import NamedTuple

from egoqa.errors import EgoqaError
from egoqa.harness.core.options import Need, option
from egoqa.harness.models.hf.spec import LocalSpec

# These decide memory, speed and logging. Like --device, they can change how sums are rounded, and nothing else.
_HARMLESS = re.compile(
    r"-tp|-pp|-cc|-O\d?|--(no-)?(.*-parallel(-size)?|distributed-executor-backend|disable-custom-all-reduce|device-ids"
    r"|.*memory.*|.*offload.*|max-num-.*|max-model-len|block-size|enable-chunked-prefill|async-scheduling"
    r"|enforce-eager|compilation-config|optimization-level|.*cudagraph.*|.*att(entio)?n-backend|mm-encoder-tp-mode"
    r"|mm-processor-cache-.*|skip-mm-profiling|api-server-count|download-dir|.*\blog\b.*)"
)
_OURS = {
    "give it to egoqa itself": ("--dtype", "--revision", "--model"),
    "use --workers": ("-dp", "--data-parallel-size"),
    "use --adapter": ("--lora-modules",),
    "use HF_TOKEN, since a run records its flags": ("--hf-token",),
    "write out the flags in that file, so that the run records them": ("--config",),
    "egoqa sets it": (
        "--host", "--port", "--uds", "--api-key", "--served-model-name", "--tokenizer", "--generation-config",
        "--chat-template-content-format", "--mm-processor-kwargs", "--headless", "--grpc", "--ssl-certfile",
    ),
}  # fmt: skip


class Limits(NamedTuple):
    """The largest request that a server takes."""

    tokens: int = 1  # of the prompt and its reply
    images: int = 1

    def joined(self, other: "Limits") -> "Limits":
        return Limits(*map(max, self, other))


def reply_flags(text: str | None) -> str | None:
    """Those of the user's flags that may change a reply, in one spelling and order. An unknown flag counts as one."""
    try:
        words = shlex.split(text or "")
    except ValueError as error:
        raise EgoqaError(f"--vllm-args: {error}") from None
    flags: dict[str, list[str]] = {}
    values: list[str] | None = None
    for word in words:
        if re.match("--?[A-Za-z]", word):
            name, *values = word.split("=", 1)
            name, dot, field = name.partition(".")
            _refuse_ours(name := name.replace("_", "-"))
            flags |= {} if _HARMLESS.fullmatch(name) else {name + dot + field: values}
        elif values is None:
            raise EgoqaError(f"--vllm-args takes flags, as in '--tensor-parallel-size 2', not {word!r}")
        else:
            values.append(word)
    return shlex.join(word for name in sorted(flags) for word in (name, *flags[name])) or None


def _refuse_ours(name: str) -> None:
    for advice, ours in _OURS.items():
        if any(one.startswith(name) for one in ours):  # vLLM takes the start of a flag's name for the flag
            raise EgoqaError(f"--vllm-args cannot have {name}: {advice}")


class VllmSpec(LocalSpec):
    vllm_args: str | None = option(
        str, "Further flags for `vllm serve`, in one pair of quotes.", metavar="FLAGS", heading="Local models",
        needs=Need.PROVIDER, recorded=reply_flags, personal=True,
    )  # fmt: skip
