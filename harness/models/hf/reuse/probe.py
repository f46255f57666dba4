"""Whether the engine gives what the plain path gives, tried on the loaded model with a few short prompts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image as Pillow
from torch.nn.functional import scaled_dot_product_attention as sdpa
from transformers.masking_utils import sliding_window_causal_mask_function

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Decoding
from egoqa.harness.models.base import Failure
from egoqa.harness.models.hf.encoding import PromptEncoder
from egoqa.harness.models.hf.frames import Shot, Turn
from egoqa.harness.models.hf.loading import Loaded
from egoqa.harness.models.hf.memory import ModelTooLarge
from egoqa.harness.models.hf.plain import Plain
from egoqa.harness.models.hf.replies import NO_MEMORY, GrowingReply, LocalRequest
from egoqa.harness.models.hf.reuse.attention import PromptPass, ReplySteps
from egoqa.harness.models.hf.reuse.engine import Engine
from egoqa.harness.models.hf.reuse.kv_cache import SharedKVCache
from egoqa.harness.models.hf.reuse.tokens import Numbers, Tokenizer

_STEPS = 3
_PIECE = 40  # so that the frame comes in a pass of its own
_SIZE = (128, 96)
_TIMES = (1.0, 6.0, 11.0, 16.0)
_WINDOW = 5
_ATTENTION_ROUNDING = 0.05  # of values that spread by 1
_FLOAT32_LOGITS = 1e-3
_ROUNDING = 0.25  # in 16 bits: of the logits' own spread. Positions are compared exactly, whatever the dtype.


@dataclass
class _Trace:
    """What one path computes for the last of the requests."""

    logits: list[torch.Tensor] = field(default_factory=list)
    positions: set[tuple[int, ...]] = field(default_factory=set)  # of all the requests' tokens


def mismatch(loaded: Loaded, encoder: PromptEncoder, video: bool) -> str | None:
    """Why the engine must not be used, or None."""
    rotation = getattr(loaded.model.config.get_text_config(), "rope_parameters", None) or {}
    if rotation.get("rope_type") == "longrope":  # no short prompt shows this
        return "its positions change with the length of the prompt"
    if not all(_attends_exactly(loaded.model, window) for window in (None, _WINDOW)):
        return "attention differs from its definition on this device"
    shot, tokenizer = _shot(encoder, video), Tokenizer(loaded, encoder)
    opening: list[str | Shot] = ["Look closely at what is shown here.", shot]
    # The first is the shorter, so that all of its positions are among the second's.
    asks = [
        LocalRequest([Turn("user", [*opening, question])], Decoding(_STEPS), seed)
        for seed, question in enumerate(("Where?", "Which tool is held?"))
    ]
    for turns in (asks[1].turns, [Turn("user", [*opening, shot, "Why?"])]):
        if tokenizer.prompt(turns).ids.tolist() != encoder.encode_turns(turns).inputs["input_ids"][0].tolist():
            return "a frame's tokens depend on the rest of the prompt"
    expected = _traced(loaded, Plain(loaded, encoder), asks[1:])
    found = _traced(loaded, Engine(loaded, encoder, rows=2, piece=_PIECE), asks)
    if found.positions != expected.positions:
        return "the tokens' positions differ on a short probe"
    wanted = torch.stack(expected.logits)
    error = torch.stack(found.logits) - wanted
    if loaded.model.dtype == torch.float32:
        close = error.abs().max() <= _FLOAT32_LOGITS
    else:
        close = error.square().mean().sqrt() <= _ROUNDING * wanted.std()
    return None if close else f"the logits differ by {error.abs().max():.2g} on a short probe"


def _attends_exactly(model: Any, window: int | None) -> bool:
    """On random numbers. In 16 bits, a token that is wrongly seen moves a model's logits no more than rounding does.

    Here it is one of a few, and no later layer adds to the rounding.
    """
    numbers = torch.randn(4, 16, 2, 64, generator=torch.Generator().manual_seed(0)).to(model.device, model.dtype)
    queries, keys, values = torch.cat([*numbers[:2]], 1), numbers[2], numbers[3]  # [slot, head, width]
    cache, replies = SharedKVCache(), [np.r_[0:5, 10:13], np.r_[0:3, 7:10, 13:16]]
    cache.write(0, torch.from_numpy(cache.take(len(keys))).to(model.device), keys, values)

    def is_right(one: PromptPass | ReplySteps, prompts: list[list[Numbers]]) -> bool:
        """`prompts` has, for each row and each of its new tokens, the slots up to that token."""
        new = torch.tensor([[slots[-1] for slots in row] for row in prompts])
        mask = one.mask(sliding_window_causal_mask_function(window), model.device) if window else None
        query, key, value = (held[new].transpose(1, 2) for held in (queries, keys, values))
        found = one.attend(0, query, key, value, mask, None)
        seen = [slots[-window:] if window else slots for row in prompts for slots in row]
        wanted = torch.stack([_attention(queries[own[-1]], keys[own], values[own]) for own in seen])
        return bool((found.flatten(0, 1) - wanted).abs().max() <= _ATTENTION_ROUNDING)

    steps, prompt = ReplySteps(cache, replies, 3), replies[1]
    for later in (2, 1, 0):
        if not is_right(steps, [[slots[: len(slots) - later]] for slots in replies]):
            return False
        steps.advance()
    return is_right(PromptPass(cache, prompt, 2), [[prompt[:-1], prompt]])


def _attention(query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Of one token, in float32."""
    query, keys, values = (held.transpose(0, 1).float() for held in (query[None], keys, values))
    return sdpa(query, keys, values, enable_gqa=True)[:, 0]


def _shot(encoder: PromptEncoder, video: bool) -> Shot:
    noise = np.random.default_rng(0).integers(0, 256, (len(_TIMES), 4, 4, 3), np.uint8)
    pictures = tuple(Pillow.fromarray(patches).resize(encoder.geometry.size(*_SIZE, None)) for patches in noise)
    return Shot("probe", pictures, _TIMES) if video else Shot("probe", pictures[:1])


def _traced(loaded: Loaded, path: Plain | Engine, asks: Sequence[LocalRequest]) -> _Trace:
    trace, word = _Trace(), loaded.processor.tokenizer.encode("the", add_special_tokens=False)[-1]

    def dictate(replies: Sequence[GrowingReply], logits: torch.Tensor) -> torch.Tensor:
        """Both paths go on with the same tokens, even where two logits are nearly tied."""
        trace.logits += [row.float().cpu() for reply, row in zip(replies, logits, strict=True) if reply.seed]
        return torch.full((len(replies),), word, device=logits.device)

    def note_positions(_: Any, __: Any, inputs: dict[str, Any]) -> None:
        if (positions := inputs.get("position_ids")) is not None:
            # Qwen has three for each token, after the token's index if `generate` made them.
            axes = positions[-3:] if positions.ndim == 3 else positions.expand(3, -1, -1)
            trace.positions.update(map(tuple, axes.flatten(1).T.tolist()))

    path.choose = dictate
    hook = loaded.model.get_decoder().register_forward_pre_hook(note_positions, with_kwargs=True)
    try:
        for answers in path.answer(enumerate(asks)):
            if failure := next((outcome for _, outcome in answers if isinstance(outcome, Failure)), None):
                raise ModelTooLarge if failure is NO_MEMORY and isinstance(path, Plain) else EgoqaError(failure.message)
    finally:
        hook.remove()
    return trace
