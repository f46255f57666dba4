"""The model's forward passes over the shared cache: the new part of a prompt, and steps of many replies."""

from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from egoqa.harness.models.hf.encoding import PromptEncoder, placed
from egoqa.harness.models.hf.frames import Shot
from egoqa.harness.models.hf.loading import Loaded
from egoqa.harness.models.hf.reuse.attention import PromptPass, ReplySteps, attending
from egoqa.harness.models.hf.reuse.features import FrameFeatures
from egoqa.harness.models.hf.reuse.kv_cache import Computed, SharedKVCache, State, StateCache
from egoqa.harness.models.hf.reuse.tokens import Numbers, Prompt, Tokenizer

_INHERITED_STATES = 3  # one is as large as a thousand tokens' keys and values


@dataclass
class Tip:
    """Where a reply stands."""

    slots: Numbers  # of its prompt, and of its tokens so far
    position: int  # of its next token
    state: State


class Forward:
    def __init__(self, loaded: Loaded, encoder: PromptEncoder) -> None:
        self._model, self._processor = loaded.model, loaded.processor
        self.tokenizer, self._features = Tokenizer(loaded, encoder), FrameFeatures(loaded.model, encoder)
        self._stateless = StateCache(loaded.model.config)
        self.has_states = self._stateless.has_states

    def prompt(
        self, cache: SharedKVCache, prompt: Prompt, slots: Numbers, source: Computed, piece: int, saves: Collection[int]
    ) -> tuple[Computed, Tip, torch.Tensor]:
        """Compute what `source` lacks, and give the logits that follow. States are saved at the lengths in `saves`."""
        reused = source.reusable(prompt)
        inherited = sorted(length for length in source.states or () if length <= reused)[-_INHERITED_STATES:]
        states = {length: (source.states or {})[length] for length in inherited}
        state_cache = self._state_cache([states.get(reused, {})])
        following, ids = source.next_positions[:reused], torch.from_numpy(prompt.ids)[None]
        types = torch.tensor(self._processor.create_mm_token_type_ids(ids))
        for start, end in prompt.pieces(reused, piece, saves):
            shots = [span.shot for span in prompt.spans if start <= span.start < end]
            positions = self._positions(ids[:, start:end], types[:, start:end], shots) + (following[-1] if start else 0)
            following = np.append(following, positions.reshape(-1, end - start).amax(0).cummax(0).values.numpy() + 1)
            inputs: dict[str, Any] = {"input_ids": ids[:, start:end], "position_ids": positions}
            if shots:
                # The types are for the model's mask rule, which sees the whole prompt.
                inputs |= dict.fromkeys(self.tokenizer.type_inputs, types[:, :end])
                inputs["mm_encoder_outputs"] = self._features.inputs(shots)
            logits = self._logits(PromptPass(cache, slots[:end], end - start), inputs, state_cache)
            if end in saves:
                states[end] = state_cache.saved()
        computed = Computed(prompt.marks, slots, following, states if self.has_states else None)
        return computed, Tip(slots, int(following[-1]), state_cache.saved()), logits

    def steps(
        self, cache: SharedKVCache, tips: Sequence[Tip], tokens: torch.Tensor, slots: Numbers
    ) -> Generator[torch.Tensor, torch.Tensor, None]:
        """Yields the logits after `tokens`, and is sent the next tokens. Nothing here waits for the device.

        `slots` has a row for each reply and a column for each step. Closing the generator brings the tips up to date.
        """
        replies = [np.append(tip.slots, own) for tip, own in zip(tips, slots, strict=True)]
        passes, done = ReplySteps(cache, replies, slots.shape[1]), 0
        state_cache = self._state_cache([tip.state for tip in tips])
        positions = torch.tensor([[tip.position] for tip in tips], device=self._model.device)
        try:
            while True:
                inputs = {"input_ids": tokens[:, None], "position_ids": positions + done}
                logits = self._logits(passes, inputs, state_cache)
                passes.advance()
                done += 1
                tokens = yield logits
        except GeneratorExit:
            for row, tip in enumerate(tips):
                tip.slots, tip.position = np.append(tip.slots, slots[row, :done]), tip.position + done
                tip.state = state_cache.saved(row)

    def _state_cache(self, states: Sequence[State]) -> StateCache:
        return StateCache(self._model.config, states) if self.has_states else self._stateless

    def _positions(self, ids: torch.Tensor, types: torch.Tensor, shots: Sequence[Shot]) -> torch.Tensor:
        """Counted from zero. Qwen gives a frame's tokens a time, row and column, so they are not the tokens' indices.

        They are always passed in: left to itself, the model would use offsets that linger from its last call.
        """
        if not shots or not hasattr(self._model.base_model, "get_rope_index"):
            return torch.arange(ids.shape[1])[None]
        # The plain path hands the model a video's frame interval in the model's dtype too.
        grids = {
            name: grid.to(self._model.dtype) if grid.is_floating_point() else grid
            for name, grid in self.tokenizer.grids(shots).items()
        }
        positions: torch.Tensor = self._model.base_model.get_rope_index(ids, types, **grids)[0]
        return positions

    def _logits(self, one: PromptPass | ReplySteps, inputs: dict[str, Any], state_cache: StateCache) -> torch.Tensor:
        """For each row's last token."""
        with attending(one):
            output = self._model(**placed(inputs, self._model), cache=state_cache, use_cache=True, logits_to_keep=1)
        logits: torch.Tensor = output.logits[:, -1]
        return logits
