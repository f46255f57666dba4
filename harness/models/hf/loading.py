"""From a name or folder to a model and its processor on a device."""

import io
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import torch
from tqdm import tqdm
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from egoqa.errors import EgoqaError
from egoqa.harness.models.hf import devices
from egoqa.harness.models.hf.chat_form import THINKING_MARKS
from egoqa.harness.models.hf.identity import is_fully_tuned
from egoqa.harness.models.hf.memory import HEADROOM, out_of_memory, token_bytes, weight_bytes

_PROGRESS_SECONDS = 10
_LEAST_CONTEXT = 32_768  # tokens; a model that leaves no room for them on one card is spread over all

# On a GPU transformers would download code from the hub and run it, and fail without a network.
NO_KERNELS: dict[str, Any] = {"use_kernels": False}


@dataclass(frozen=True)
class Loaded:
    model: Any  # a transformers model in eval mode, with any adapter's layers inside it
    processor: Any

    @property
    def architecture(self) -> str:
        return str(self.model.config.model_type)

    @cached_property
    def context(self) -> int | None:
        """The most tokens that the model was built for."""
        return getattr(self.model.config.get_text_config(), "max_position_embeddings", None)

    @cached_property
    def stops(self) -> frozenset[int]:
        """The tokens that end a reply."""
        listed = self.model.generation_config.eos_token_id
        found = [*(listed if isinstance(listed, list) else [listed]), self.processor.tokenizer.eos_token_id]
        return frozenset(token for token in found if token is not None)

    @cached_property
    def thinking_marks(self) -> dict[int, int]:
        """For each token that opens a reasoning, the one that closes it."""
        known = self.processor.tokenizer.get_added_vocab()
        return {known[first]: known[last] for first, last in THINKING_MARKS if first in known and last in known}

    @cached_property
    def devices(self) -> list[torch.device]:
        return list(dict.fromkeys(weight.device for weight in self.model.parameters()))

    @cached_property
    def device_name(self) -> str:
        names = [torch.cuda.get_device_name(one) if one.type == "cuda" else one.type.upper() for one in self.devices]
        return " + ".join(names)


def outline(name: str, revision: str | None = None) -> Loaded:
    """The processor, and a model without weights. Of a hub repository, only the small files are fetched."""
    source, options = source_of(name, revision)
    with loading(name):
        processor = _processor(name, revision)
        config = AutoConfig.from_pretrained(source, **options)
        with torch.device("meta"):
            return Loaded(AutoModelForImageTextToText.from_config(config, trust_remote_code=False), processor)


def load(
    name: str,
    *,
    revision: str | None = None,
    adapter: str | None = None,
    dtype: str | None = None,
    device: str | None = None,
    spread: bool = False,
    notify: Callable[[str], None] = lambda message: None,
) -> Loaded:
    """`name` is a hub repository or a folder. No code that comes with a checkpoint is run.

    With `spread`, a model that is too large for one GPU is divided among all of them.
    """
    if adapter and is_fully_tuned(adapter):
        name, revision, adapter = adapter, None, None
    dtype, device = dtype or devices.default_dtype(device), pick_device(device)
    source, options = source_of(name, revision)
    with loading(name):
        processor = _processor(name, revision)
        several = spread and device == "cuda" and torch.cuda.device_count() > 1
        placement = _placement(outline(name, revision).model, dtype) if several else {"device_map": device}
        loader: Any = AutoModelForImageTextToText
        model, report = loader.from_pretrained(
            source,
            dtype=dtype,
            output_loading_info=True,
            tqdm_class=progress(name, notify),
            **NO_KERNELS,
            **placement,
            **options,
        )
    require_all_weights(name, report)
    return Loaded((_adapted(model, adapter) if adapter else model).eval(), processor)


def require_all_weights(name: str, report: dict[str, Any]) -> None:
    if missing := sorted(report["missing_keys"]):  # transformers would fill these with random numbers
        raise EgoqaError(f"{name}: the checkpoint lacks {len(missing)} of the model's weights, such as {missing[0]}")
    if any(re.search("weight_scale|scale_inv|qzeros", key) for key in report["unexpected_keys"]):
        raise EgoqaError(f"{name} is quantised in a way that transformers ignores, so its weights would be wrong")


def pick_device(device: str | None) -> str:
    devices.check_device(device)
    gpus, mps = torch.cuda.device_count(), torch.backends.mps.is_available()
    kind, _, index = (device or "cuda").partition(":")
    if kind == "cuda" and not gpus and not mps and devices.has_gpu():
        raise EgoqaError(
            f"this machine has a GPU, but torch {torch.__version__} cannot use it. Install the build of torch that "
            "suits its driver (pytorch.org/get-started), or give --device cpu"
        )
    if device is None:
        return "cuda" if gpus else "mps" if mps else "cpu"
    if (kind == "cuda" and int(index or 0) >= gpus) or (kind == "mps" and not mps):
        raise EgoqaError(f"--device {device}: torch finds no such device on this machine")
    return device


def progress(name: str, notify: Callable[[str], None]) -> type:
    """A class for the hub client's progress bars, which reports a download in a line now and then."""
    last = -float("inf")

    class Lines(tqdm):  # type: ignore[type-arg]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options |= {"file": io.StringIO(), "disable": False}
            super().__init__(*arguments, **options)

        def display(self, *_: Any, **__: Any) -> None:
            nonlocal last
            if self.unit == "B" and self.total and self.n < self.total and time.monotonic() - last > _PROGRESS_SECONDS:
                last = time.monotonic()
                notify(f"Downloading {name}: {self.n / 1e6:,.0f} of {self.total / 1e6:,.0f} MB.")

    return Lines


def source_of(name: str, revision: str | None) -> tuple[str, dict[str, Any]]:
    return os.path.expanduser(name), {"revision": revision, "trust_remote_code": False}


def _processor(name: str, revision: str | None) -> Any:
    """That of a hub commit cannot change, so it is asked for once, for both the dry run and the run."""
    return (_fetch_processor if revision else _fetch_processor.__wrapped__)(name, revision)


@lru_cache(maxsize=1)
def _fetch_processor(name: str, revision: str | None) -> Any:
    source, options = source_of(name, revision)
    processor = AutoProcessor.from_pretrained(source, **options)
    if not hasattr(processor, "image_processor") or not hasattr(processor, "tokenizer"):
        raise EgoqaError(f"{name} is not an image-text model: it has no image processor with a tokenizer")
    return processor


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turns whatever goes wrong into one line."""
    try:
        yield
    except EgoqaError:
        raise
    except Exception as error:  # transformers, safetensors and the hub client share no base class
        advice = "; try --dtype bfloat16, a larger device or a smaller model" if out_of_memory(error) else ""
        raise EgoqaError(f"cannot load {name}: {brief(error)}{advice}") from None


def _placement(empty: Any, dtype: str) -> dict[str, Any]:
    """The first GPU if that is enough. Otherwise all of them, each with the same share of its memory left free."""
    free = [torch.cuda.mem_get_info(index)[0] - HEADROOM for index in range(torch.cuda.device_count())]
    weights = weight_bytes(empty, dtype)
    if weights + _LEAST_CONTEXT * token_bytes(empty, dtype) <= free[0]:
        return {"device_map": "cuda"}
    if weights > sum(free):
        raise EgoqaError(
            f"the model's weights need {weights / 1e9:.1f} GB, and the {len(free)} GPUs have room for "
            f"{sum(free) / 1e9:.1f} GB; use a quantised checkpoint, a smaller model or more GPUs"
        )
    return {"device_map": "balanced", "max_memory": {index: room for index, room in enumerate(free) if room > 0}}


def _adapted(model: Any, adapter: str) -> Any:
    from peft import PeftModel

    if not os.path.isdir(folder := os.path.expanduser(adapter)):
        raise EgoqaError(f"{adapter}: no such adapter folder")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message=".*missing adapter keys")
            wrapped = PeftModel.from_pretrained(model, folder, torch_device=str(model.device))
    except Exception as error:
        raise EgoqaError(f"cannot put the adapter {adapter} on this model: {brief(error)}") from None
    if wrapped.active_peft_config.is_prompt_learning:
        raise EgoqaError(f"{adapter}: prompt-tuning adapters are not supported; use LoRA")
    # Not merged: in bfloat16 a small update is lost when it is added to the weights.
    return wrapped.get_base_model()


def brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
