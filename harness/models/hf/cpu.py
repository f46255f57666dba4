"""Faster kernels for the CPU. Every private operator of torch that egoqa calls is in this file."""

import ctypes
import os
import platform
from typing import Any

import torch
from transformers.activations import GELUTanh
from transformers.modeling_layers import GradientCheckpointingLayer

_SMALLEST_WEIGHT = 1 << 16  # oneDNN compiles a kernel for each shape, which a small layer never earns back
_FEWEST_TOKENS = 256
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def _has_onednn(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _linear(
    inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None, gelu: bool = False
) -> torch.Tensor:
    after: tuple[str, list[float], str] = ("gelu", [], "tanh") if gelu else ("none", [], "")
    product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, *after)
    return product


class _OneDnnLinear(torch.nn.Linear):
    """torch's own float32 product goes through MKL, which runs at less than half of this speed on AMD."""

    with_gelu = False

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.numel() and not torch.is_grad_enabled():
            return _linear(input, self.weight, self.bias, self.with_gelu)
        product = super().forward(input)
        return torch.nn.functional.gelu(product, approximate="tanh") if self.with_gelu else product


def speed_up(model: Any) -> None:
    """For inference. A model on another device, and any quantised layer, stays as it is."""
    if model.device.type != "cpu":
        return
    _keep_freed_memory()
    for layer in model.modules():
        # compressed-tensors keeps the class, but gives a quantised layer a forward of its own.
        if type(layer) is torch.nn.Linear and "forward" not in vars(layer) and _suits_onednn(layer.weight):
            layer.__class__ = _OneDnnLinear
    for part in list(model.modules()):
        _fuse_gelu(part)
        if isinstance(part, GradientCheckpointingLayer):  # the base class of every transformer block
            part.register_forward_pre_hook(_rows_in_order)


def _suits_onednn(weight: torch.Tensor) -> bool:
    return type(weight) is torch.nn.Parameter and weight.numel() >= _SMALLEST_WEIGHT and _has_onednn(weight.dtype)


def _fuse_gelu(part: torch.nn.Module) -> None:
    """In a block that is a linear layer, GELU and another linear layer, oneDNN does the first two at once."""
    children = dict(part.named_children())
    linear = [child for child in children.values() if isinstance(child, _OneDnnLinear)]
    activations = [name for name, child in children.items() if isinstance(child, GELUTanh)]
    if (len(children), len(linear), len(activations)) == (3, 2, 1):
        up, down = linear
        if up.out_features == down.in_features > up.in_features == down.out_features:
            up.with_gelu = True
            setattr(part, activations[0], torch.nn.Identity())


def _rows_in_order(block: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """A vision tower's patches arrive transposed, which each sum would keep and each norm would have to undo."""
    return (inputs[0].contiguous(), *inputs[1:]) if inputs and isinstance(inputs[0], torch.Tensor) else inputs


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system at once, and then every layer pays for fresh pages.

    This changes the whole process, so it waits for a variable that the command line sets.
    """
    if os.environ.get("EGOQA_KEEP_FREED_MEMORY") == "1" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def suits_full_attention(query: torch.Tensor, key: torch.Tensor) -> bool:
    return query.is_cpu and query.shape == key.shape and query.shape[2] >= _FEWEST_TOKENS and _has_onednn(query.dtype)


def full_attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> torch.Tensor:
    """With no mask, as in a vision tower. From [batch, head, token, width] to [batch, token, head, width]."""
    batch, heads, tokens, _ = query.shape
    queries, keys, values = (query * scale).contiguous(), key.contiguous(), value.transpose(2, 3).contiguous()
    mixed = query.new_empty(batch, tokens, heads, value.shape[3])
    rows = max(64, (1 << 20) // tokens)  # so many rows of scores stay in the processor's cache
    for item in range(batch):
        for head in range(heads):
            for start in range(0, tokens, rows):
                scores = _linear(queries[item, head, start : start + rows], keys[item, head])
                mixed[item, start : start + rows, head] = _linear(scores.softmax(-1), values[item, head])
    return mixed


def causal_attention(query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float | None) -> Any:
    """The queries are the last of the keys' tokens, and not all of them.

    The CPU has no kernel for this shape, and a mask would be as large as the scores. So this attends to the old and to
    the new tokens apart, and weighs the two by their softmax sums.
    """
    flash, count = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu, query.shape[2]
    old, old_sum = flash(query, keys[:, :, :-count], values[:, :, :-count], scale=scale)
    new, new_sum = flash(query, keys[:, :, -count:], values[:, :, -count:], is_causal=True, scale=scale)
    return torch.lerp(new.float(), old.float(), (old_sum - new_sum).sigmoid()[..., None]).to(query.dtype)
