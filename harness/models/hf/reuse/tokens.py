"""A prompt as tokens, made without touching the pixels of frames that the model has already seen."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from egoqa.harness.models.hf.encoding import PromptEncoder
from egoqa.harness.models.hf.frames import Shot, Turn, shots
from egoqa.harness.models.hf.loading import Loaded

Numbers = NDArray[np.int64]

_GRIDS = ("image_grid_thw", "video_grid_thw", "second_per_grid_ts")


class ShotSpan(NamedTuple):
    """From the first to the last token that a shot's features fill."""

    start: int
    end: int
    shot: Shot


@dataclass(frozen=True, eq=False)
class Prompt:
    ids: Numbers
    spans: Sequence[ShotSpan]
    marks: Numbers  # the ids, but each span begins with a negative number that stands for its shot

    def __len__(self) -> int:
        return len(self.ids)

    def shared(self, earlier: Numbers) -> int:
        """How many leading tokens are the same as in these marks. Never the last, whose logits are needed."""
        most = min(len(self) - 1, len(earlier))
        different = self.marks[:most] != earlier[:most]
        return int(different.argmax()) if different.any() else most

    def pieces(self, start: int, size: int, stops: Iterable[int] = ()) -> list[tuple[int, int]]:
        """The rest in steps of about `size`, with one ending at each of `stops`. A shot is never divided."""
        found = []
        for stop in sorted({*stops, len(self)}):
            while start < stop:
                end = min(start + size, stop)
                if span := next((span for span in self.spans if span.start < end < span.end), None):
                    end = span.start if span.start > start else span.end
                found.append((start, end))
                start = end
        return found


class _Written(NamedTuple):
    """What the processor makes of any shot of one shape, apart from its pixels."""

    text: str  # with each run of feature tokens cut to one
    runs: list[int]  # their lengths
    grids: dict[str, torch.Tensor]  # from which Qwen's positions follow


class Tokenizer:
    """Gives the tokens that `PromptEncoder.encode_turns` would."""

    def __init__(self, loaded: Loaded, encoder: PromptEncoder) -> None:
        self._encoder, self._processor = encoder, encoder.processor
        named = (getattr(loaded.model.config, f"{kind}_token_id", None) for kind in ("image", "video"))
        self._feature_ids = [token for token in named if token is not None]
        spelled = self._processor.tokenizer.convert_ids_to_tokens(self._feature_ids)
        self._runs = re.compile(f"({'|'.join(re.escape(text) for text in spelled if text)})\\1*")
        self._shapes: dict[Hashable, _Written] = {}
        self._numbers: dict[Hashable, int] = {}
        self.type_inputs: set[str] = set()  # the model's inputs that tell a frame's tokens from text

    def prompt(self, turns: Sequence[Turn], thinking: bool = False) -> Prompt:
        ordered, text = shots(turns), self._encoder.render(turns, thinking)
        # A run of feature tokens goes through the tokenizer as one, which saves it nearly all of its work.
        replacements = ([self._written(shot).text for shot in kind] for kind in self._encoder.sorted(ordered))
        short = np.array(self._encoder.tokens(self._processor.get_text_with_replacements([text], *replacements)[0][0]))
        runs = [self._written(shot).runs for shot in ordered]
        places, repeats = np.flatnonzero(np.isin(short, self._feature_ids)), np.ones(len(short), np.int64)
        repeats[places] = [length for lengths in runs for length in lengths]
        ids, ends, spans, first = np.repeat(short, repeats), np.cumsum(repeats), [], 0
        marks = ids.copy()
        for shot, lengths in zip(ordered, runs, strict=True):
            own = places[first : (first := first + len(lengths))]
            spans.append(ShotSpan(int(ends[own[0]] - repeats[own[0]]), int(ends[own[-1]]), shot))
            marks[spans[-1].start] = -self._numbers.setdefault(shot.key, len(self._numbers) + 1)
        return Prompt(ids, spans, marks)

    def grids(self, mixed: Sequence[Shot]) -> dict[str, torch.Tensor]:
        found = [self._written(shot).grids for shot in mixed]
        names = {name for grids in found for name in grids}
        return {name: torch.cat([grids[name] for grids in found if name in grids]) for name in names}

    def _written(self, shot: Shot) -> _Written:
        shape = (shot.pictures[0].size, shot.times)
        if shape not in self._shapes:
            made = self._encoder.processed(
                self._encoder.template.placeholder(shot), [shot], return_text_replacement_offsets=True
            )
            text = made["text_replacement_offsets"][0][0]["replacement"]
            runs = [len(run[0]) // len(run[1]) for run in self._runs.finditer(text)]
            grids = {name: made[name] for name in _GRIDS if name in made}
            self._shapes[shape] = _Written(self._runs.sub(r"\1", text), runs, grids)
            self.type_inputs.update(name for name in made if name.endswith("token_type_ids"))
        return self._shapes[shape]
