"""How much memory a model needs, and how much its devices have left."""

import gc
from collections.abc import Sequence
from typing import Any

import torch

from egoqa.errors import EgoqaError
from egoqa.harness.core.peak_memory import peak_memory as process_peak_memory
from egoqa.harness.models.hf import devices

HEADROOM = 3 << 29  # on a GPU, for the activations of one forward pass and for the allocator's waste


class ModelTooLarge(EgoqaError):
    def __str__(self) -> str:
        return (
            "the model's weights leave no memory for a short prompt; use a larger device or a smaller model. "
            "transformers expands compressed-tensors checkpoints to --dtype, and FP8 ones too on a card before Ada"
        )


def weight_bytes(model: Any, dtype: str) -> int:
    """Of a model that has no weights yet. A quantised checkpoint's is an estimate from its number of bits."""
    size = getattr(torch, dtype).itemsize
    total = sum(weight.numel() for weight in model.parameters()) * size
    if is_quantised(model) and not _is_expanded(quantisation := model.config.quantization_config):
        bits = quantisation.get("bits") or (4 if quantisation.get("load_in_4bit") else 8)
        inner = (w for name, w in model.get_decoder().named_parameters() if w.ndim > 1 and "embed" not in name)
        total -= sum(weight.numel() for weight in inner) * (size - bits / 8)
    return int(total)


def is_quantised(model: Any) -> bool:
    return bool(getattr(model.config, "quantization_config", None))


def _is_expanded(quantisation: dict[str, Any]) -> bool:
    """Whether transformers brings these weights back to the model's dtype, at the latest in the first forward pass."""
    method = quantisation.get("quant_method")
    return method == "compressed-tensors" or (method == "fp8" and not devices.has_float8())


def token_bytes(model: Any, dtype: str) -> int:
    """Of one token's keys and values, in all the layers that have them."""
    config = model.config.get_text_config()
    kinds = getattr(config, "layer_types", None) or ["full_attention"] * config.num_hidden_layers
    numbers = 0
    for kind, layer in zip(kinds, config.per_layer_config, strict=False):
        if kind.endswith("attention") and kind != "linear_attention":
            heads = getattr(layer, "num_key_value_heads", None) or layer.num_attention_heads
            numbers += 2 * heads * (getattr(layer, "head_dim", None) or layer.hidden_size // layer.num_attention_heads)
    return int(numbers * getattr(torch, dtype).itemsize)


def room_for_cache(device: torch.device, held: int) -> float:
    """The bytes that keys and values may take on this device, of which they hold `held` already."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        allowed = total * torch.cuda.get_per_process_memory_fraction(device)
        within_reach = min(free + torch.cuda.memory_reserved(device), allowed)
        return float(within_reach - torch.cuda.memory_allocated(device) + held - HEADROOM)
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory() + held - HEADROOM
    return spare_main_memory(held)


def spare_main_memory(held: int = 0) -> float:
    """Half of what is free, since running out of main memory ends the process instead of raising an error."""
    import psutil

    return float(psutil.virtual_memory().available + held) / 2


def peak_memory(used: Sequence[torch.device]) -> int | None:
    """Of the GPUs where there are any, else of this process."""
    if used[0].type == "cuda":
        return sum(map(torch.cuda.max_memory_allocated, used))
    if used[0].type == "mps":
        return torch.mps.driver_allocated_memory()
    return process_peak_memory()


def out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception of its own for this."""
    wording = ("out of memory", "can't allocate memory", "not enough memory", "Invalid buffer size")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(words in str(error) for words in wording)
    )


def release_memory() -> None:
    """Hand a GPU back what is no longer in use."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        gc.collect()
        torch.mps.empty_cache()
