"""Attention over the shared cache, for any model that uses transformers' interfaces for attention and masks.

The model's own mask rule is evaluated on the tokens' true places in their prompts. So a sliding window, or attention
in both directions within a frame, needs no code here.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as sdpa
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import causal_mask_function

from egoqa.harness.models.hf import cpu
from egoqa.harness.models.hf.reuse.kv_cache import SharedKVCache
from egoqa.harness.models.hf.reuse.tokens import Numbers

_NAME = "egoqa"
_BAND_ROWS = 16
_BAND_SLOTS = 8192  # beyond its first row's; each of its rows is masked over all of them
_UNSEEN = 1 << 30
_SPLIT_ON = ("cpu",)
_UNSUPPORTED = ("softcap", "s_aux", "position_bias")

MaskRule = Callable[..., torch.Tensor]


class _OnDevices:
    """An array that is copied once to each device that needs it. A model may be spread over several."""

    def __init__(self, array: Any) -> None:
        self._array, self._copies = array, dict[torch.device, torch.Tensor]()

    def on(self, device: torch.device) -> torch.Tensor:
        if device not in self._copies:
            self._copies[device] = torch.from_numpy(self._array).to(device)
        return self._copies[device]


class _Slots:
    """Slots to read from each layer: in place if they are one run, and otherwise through a copy."""

    def __init__(self, slots: Numbers) -> None:
        self._run = slice(int(slots[0]), int(slots[-1]) + 1) if (np.diff(slots) == 1).all() else None
        self._slots, self.count = _OnDevices(slots), len(slots)

    def read(self, layer: torch.Tensor, key_width: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Keys and values as [head, token, width]."""
        found = (layer[self._run] if self._run else layer.index_select(0, self._slots.on(layer.device))).transpose(0, 1)
        return found[..., :key_width], found[..., key_width:]


class PromptPass:
    """A forward pass that brings the last `count` tokens of one prompt's `slots`."""

    def __init__(self, cache: SharedKVCache, slots: Numbers, count: int) -> None:
        self._cache, self._all, self._new, self._count = cache, _Slots(slots), _OnDevices(slots[-count:]), count
        self._first_seen: dict[int, tuple[torch.Tensor, int]] = {}

    def mask(self, rule: MaskRule, device: torch.device) -> torch.Tensor:
        places = torch.arange(self._all.count, device=device)
        return _evaluated(rule, places[-self._count :, None], places[None])[None, None]

    def attend(self, index: int, query: Any, key: Any, value: Any, mask: Any, scale: float | None) -> Any:
        _, heads, count, width = query.shape
        layer = self._cache.write(index, self._new.on(key.device), key[0].transpose(0, 1), value[0].transpose(0, 1))
        # Query heads that share a key head are grouped, so that the keys are never repeated in memory.
        grouped = query.reshape(key.shape[1], -1, count, width)
        keys, values = (held[:, None].expand(-1, grouped.shape[1], -1, -1) for held in self._all.read(layer, width))
        if mask is not None:
            first = self._first(mask)
            mixed = sdpa(grouped, keys[:, :, first:], values[:, :, first:], mask[..., first:], scale=scale)
        elif count < self._all.count and query.device.type in _SPLIT_ON:
            mixed = cpu.causal_attention(grouped, keys, values, scale)
        else:
            mixed = sdpa(grouped, keys, values, causal_lower_right(count, self._all.count), scale=scale)
        return mixed.reshape(1, heads, count, -1).transpose(1, 2)

    def _first(self, mask: torch.Tensor) -> int:
        """A sliding window hides most of a long prompt from all of the new tokens."""
        if id(mask) not in self._first_seen:  # the mask is kept, so that no other can get its id
            self._first_seen[id(mask)] = mask, int(mask[0, 0].any(0).int().argmax())
        return self._first_seen[id(mask)][1]


class _Band(NamedTuple):
    """Neighbouring replies that read their slots together, so that a shared prefix is read once."""

    rows: slice
    slots: _Slots


class ReplySteps:
    """Forward passes that each bring one token for each reply. The last `steps` of a reply's slots are for those."""

    def __init__(self, cache: SharedKVCache, replies: Sequence[Numbers], steps: int) -> None:
        self._cache, self._steps, self._step = cache, steps, 0
        self._new = _OnDevices(np.stack([slots[-steps:] for slots in replies], 1))
        self._starts = _OnDevices(np.array([[len(slots) - steps] for slots in replies]))
        bands = list(_bands(replies))
        # For each reply and each slot of its band, that token's place in the reply's own sequence.
        places = np.full((len(replies), max(len(slots) for _, slots in bands)), _UNSEEN, np.int32)
        for rows, slots in bands:
            column = np.empty(slots.max() + 1, np.int64)
            column[slots] = np.arange(len(slots))
            for row in range(rows.start, rows.stop):
                places[row, column[replies[row]]] = np.arange(len(replies[row]))
        self._places, self._bands = _OnDevices(places), [_Band(rows, _Slots(slots)) for rows, slots in bands]
        self._biases: dict[tuple[object, ...], tuple[Any, list[torch.Tensor | None]]] = {}

    def advance(self) -> None:
        self._step, self._biases = self._step + 1, {}

    def mask(self, rule: MaskRule, device: torch.device) -> torch.Tensor:
        return _evaluated(rule, self._starts.on(device) + self._step, self._places.on(device))[:, None, None]

    def attend(self, index: int, query: Any, key: Any, value: Any, mask: Any, scale: float | None) -> Any:
        rows, heads, _, width = query.shape
        layer = self._cache.write(index, self._new.on(key.device)[self._step], key[:, :, 0], value[:, :, 0])
        grouped = query.reshape(rows, key.shape[1], -1, width).transpose(0, 1)
        parts = []
        for band, bias in zip(self._bands, self._bias(mask, grouped), strict=True):
            keys, values = band.slots.read(layer, width)
            if bias is None:
                keys, values = (held[:, : band.slots.count - self._steps + self._step + 1] for held in (keys, values))
            parts.append(sdpa(grouped[:, band.rows].flatten(1, 2)[None], keys[None], values[None], bias, scale=scale))
        mixed = torch.cat(parts, 2)[0].unflatten(1, (rows, -1))
        return mixed.transpose(0, 1).reshape(rows, 1, heads, -1)

    def _bias(self, mask: torch.Tensor | None, grouped: torch.Tensor) -> list[torch.Tensor | None]:
        """For each band, made once a step and not once a layer. A reply that is alone in its band may need none."""
        device, group = grouped.device, grouped.shape[2]
        if (name := (id(mask), device, group)) not in self._biases:
            seen = self._places.on(device) <= self._starts.on(device) + self._step
            seen = seen if mask is None else seen & mask[:, 0, 0]
            biases: list[torch.Tensor | None] = []
            for rows, slots in self._bands:
                if mask is None and rows.stop - rows.start == 1:
                    biases.append(None)
                else:
                    bias = torch.where(seen[rows, : slots.count], 0.0, -torch.inf).to(grouped.dtype)
                    biases.append(bias[:, None].expand(-1, group, -1).flatten(0, 1))
            self._biases[name] = mask, biases
        return self._biases[name][1]


def _bands(replies: Sequence[Numbers]) -> Iterator[tuple[slice, Numbers]]:
    """Each band's rows, and its slots: a lone reply's in order."""
    start = 0
    while start < len(replies):
        seen, end, added = np.zeros(max(slots.max() for slots in replies) + 1, bool), start + 1, 0
        seen[replies[start]] = True
        while end < min(len(replies), start + _BAND_ROWS):
            added += int(np.count_nonzero(~seen[replies[end]]))
            if added > max(_BAND_SLOTS, len(replies[start]) // 2):
                break
            seen[replies[end]] = True
            end += 1
        slots = np.flatnonzero(seen)
        if slots[-1] - slots[0] < 1.5 * len(slots):  # masking a few more slots is cheaper than copying
            slots = np.arange(slots[0], slots[-1] + 1)
        yield slice(start, end), replies[start] if end == start + 1 else slots
        start = end


def _evaluated(rule: MaskRule, queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    first = queries.new_zeros(1, 1)  # of the batch, and of the heads
    return rule(first, first, queries, keys).expand(len(queries), keys.shape[1])


class OwnAttention:
    """Switches a model to this file's attention, which works as `sdpa` does outside `attending`."""

    def __init__(self, model: Any) -> None:
        self._configs = [part.config for part in model.modules() if isinstance(part, PreTrainedModel)]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Afterwards the model is as it was, so the plain path is always transformers' own."""
        usual = [config._attn_implementation for config in self._configs]
        for config in self._configs:
            config._attn_implementation = _NAME
        try:
            yield
        finally:
            for config, name in zip(self._configs, usual, strict=True):
                config._attn_implementation = name


_current: ContextVar[PromptPass | ReplySteps | None] = ContextVar("egoqa_pass", default=None)


@contextmanager
def attending(one: PromptPass | ReplySteps) -> Iterator[None]:
    """Within this block the model must get no pixels, since every attention layer takes part in the pass."""
    token = _current.set(one)
    try:
        # Not cuDNN, which plans anew for every length of the keys.
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            yield
    finally:
        _current.reset(token)


def _attention(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any) -> tuple[Any, None]:
    scale, unsupported = options.get("scaling"), [name for name in _UNSUPPORTED if options.get(name) is not None]
    if one := _current.get():
        if unsupported:
            raise NotImplementedError(f"attention with {unsupported[0]}")
        return one.attend(module.layer_idx, query, key, value, attention_mask, scale), None
    causal = getattr(module, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
    if attention_mask is None and not causal and not unsupported and cpu.suits_full_attention(query, key):
        return cpu.full_attention(query, key, value, scale or query.shape[-1] ** -0.5), None
    usual: tuple[Any, None] = AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)
    return usual


def _mask(**options: Any) -> Any:
    if not (one := _current.get()):
        return AttentionMaskInterface()["sdpa"](**options)
    rule = options["mask_function"]
    return None if rule is causal_mask_function else one.mask(rule, options["device"])


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, _mask)
