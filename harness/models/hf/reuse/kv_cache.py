"""The keys and values of all prompts in use, and the prompts that are kept for later ones to start from.

Each token has one numbered slot, the same in every layer, and a prompt is the list of its tokens' slots. So a shared
token is held once, a prompt can branch off another at any token, and nothing is ever moved.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.cache_utils import LinearAttentionCacheLayerMixin

from egoqa.harness.models.hf.memory import room_for_cache
from egoqa.harness.models.hf.replies import Lineage
from egoqa.harness.models.hf.reuse.tokens import Numbers, Prompt

_GROWTH = 1.25
_BLOCK = 1024
_MOST_DIALOGUES = 256
_MOST_OTHERS = 24  # a method may give each question a prefix of its own

State = dict[tuple[str, int, int], torch.Tensor]
"""By kind, layer and number within the layer. It is empty before the first token, and without such layers."""


class SharedKVCache:
    def __init__(self) -> None:
        self._layers: dict[int, torch.Tensor] = {}  # [slot, head, key and value]
        self._users = np.zeros(0, np.int32)  # for each slot

    @property
    def used(self) -> int:
        return int(np.count_nonzero(self._users))

    def take(self, count: int) -> Numbers:
        """Free slots, which the caller now holds. The cache grows past its capacity only if it must."""
        if (needed := self.used + count) > len(self._users):
            # Until a layer is written, nobody knows how large a slot is, or whether there is room for spare ones.
            size = max(needed, int(min(self.capacity(), needed * _GROWTH + _BLOCK))) if self._layers else needed
            self._users = np.pad(self._users, (0, size - len(self._users)))
        return self.hold(np.flatnonzero(self._users == 0)[:count])

    def hold(self, slots: Numbers) -> Numbers:
        self._users[slots] += 1
        return slots

    def release(self, slots: Numbers) -> None:
        self._users[slots] -= 1

    def write(self, index: int, slots: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """Store [token, head, width] in one layer, and return that layer."""
        new, layer = torch.cat([keys, values], -1), self._layers.get(index)
        if layer is None or len(layer) < len(self._users):
            # Zeros, because a masked slot is still multiplied by its weight of zero.
            grown = new.new_zeros(len(self._users), *new.shape[1:])
            if layer is not None:
                grown[: len(layer)] = layer
            layer = self._layers[index] = grown
        return layer.index_copy_(0, slots, new)

    def capacity(self) -> float:
        """How many tokens' keys and values fit, on the device that holds the fewest."""
        found = []
        for device in {layer.device for layer in self._layers.values()}:
            layers = [layer for layer in self._layers.values() if layer.device == device]
            each = [layer.nbytes // len(layer) for layer in layers]
            # While a layer grows, it is held twice.
            found.append(room_for_cache(device, sum(layer.nbytes for layer in layers)) / (sum(each) + max(each)))
        return min(found, default=float("inf"))


class StateCache(DynamicCache):
    """The cache that the model is given. Keys and values go on to `attention`.

    It holds only the states of layers with linear attention, as in Qwen3.5. A state cannot be cut back, so copies are
    saved.
    """

    def __init__(self, config: Any, states: Sequence[State] = ()) -> None:
        """`states` has one state for each row of the batch. They are copied."""
        super().__init__(config=config)
        self._recurrent = {
            index: layer for index, layer in enumerate(self.layers) if isinstance(layer, LinearAttentionCacheLayerMixin)
        }
        for kind, layer, number in states[0] if states else ():
            update = self.update_conv_state if kind == "convolution" else self.update_recurrent_state
            update(torch.cat([state[kind, layer, number] for state in states]), layer, state_idx=number)

    @property
    def has_states(self) -> bool:
        return bool(self._recurrent)

    def saved(self, row: int = 0) -> State:
        return {
            (kind, index, number): state[row : row + 1].clone()
            for index, layer in self._recurrent.items()
            for kind, states in (("convolution", layer.conv_states), ("recurrent", layer.recurrent_states))
            for number, state in states.items()
            if state is not None
        }

    def update(self, key_states: Any, value_states: Any, layer_idx: int, *_: Any, **__: Any) -> tuple[Any, Any]:
        return key_states, value_states

    def get_query_offset(self, *_: Any, **__: Any) -> int:
        return 0  # only for the masks, which `attention` makes by itself

    def get_seq_length(self, *_: Any, **__: Any) -> int:
        """Each row has its own length. A model that needs it would go wrong on long prompts, which no probe sees."""
        raise NotImplementedError("a layer that asks the cache for its length")


def nothing() -> Numbers:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Computed:
    marks: Numbers = field(default_factory=nothing)  # as `Prompt.marks`
    slots: Numbers = field(default_factory=nothing)
    next_positions: Numbers = field(default_factory=nothing)  # for each token, the position that follows it
    states: dict[int, State] | None = None  # by length; a model with states can go on from these places only

    def reusable(self, prompt: Prompt) -> int:
        shared = prompt.shared(self.marks)
        return shared if self.states is None else max((n for n in self.states if n <= shared), default=0)


class Prefixes:
    """One prompt for each group, least recently computed first."""

    def __init__(self, cache: SharedKVCache) -> None:
        self._cache = cache
        self._kept: dict[Lineage, Computed] = {}

    def best(self, prompt: Prompt, others: Iterable[Computed]) -> Computed:
        return max([*self._kept.values(), *others], key=lambda one: one.reusable(prompt), default=Computed())

    def keep(self, lineage: Lineage, computed: Computed) -> None:
        """In place of the prompts that it continues, and of its group's last question."""
        self._cache.hold(computed.slots)
        for earlier in [earlier for earlier in self._kept if lineage.follows(earlier)]:
            self._drop(earlier)
        self._kept[lineage] = computed
        alike = [kept for kept in self._kept if kept.goes_on == lineage.goes_on]
        if len(alike) > (_MOST_DIALOGUES if lineage.goes_on else _MOST_OTHERS):
            self._drop(alike[0])

    def make_room(self, most_used: float, spare: Computed | None = None, protected: float = 0) -> bool:
        """Drop prompts until at most so many slots are in use, and say whether that was reached.

        `spare` stays, and so do the newest unfinished dialogues, up to `protected` tokens.
        """
        droppable: list[Lineage] = []  # oldest first
        for lineage, computed in reversed(self._kept.items()):
            if lineage.goes_on and len(computed.slots) <= protected:
                protected -= len(computed.slots)
            elif computed is not spare:
                droppable.insert(0, lineage)
        for lineage in sorted(droppable, key=lambda lineage: lineage.goes_on):
            if self._cache.used > most_used:
                self._drop(lineage)
        return self._cache.used <= most_used

    def _drop(self, lineage: Lineage) -> None:
        self._cache.release(self._kept.pop(lineage).slots)
