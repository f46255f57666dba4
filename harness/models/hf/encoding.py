"""From messages to a model's inputs, for answering and for training alike, or to their length alone."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers.video_utils import VideoMetadata

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Message
from egoqa.harness.models.hf.families import family
from egoqa.harness.models.hf.frames import Geometry, Shot, Turn, conversation, media, shots
from egoqa.harness.models.hf.loading import Loaded
from egoqa.harness.models.hf.template import Template

# Each of these cuts one frame into many tiles, whatever its size.
_TILING = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
_TICKS = 1000  # processors take times as frame numbers at some rate
DOUBT = 4
"""The most tokens by which one frame can be miscounted, mostly since the digits of a video's times are made up."""


@dataclass(frozen=True)
class Encoded:
    inputs: dict[str, Any]  # a batch of one on the CPU, for `model(**inputs)` or `model.generate(**inputs)`
    reply: slice  # the tokens of a final assistant message with its end token; empty if there is none

    @property
    def length(self) -> int:
        return int(self.inputs["input_ids"].shape[1])

    def to(self, model: Any) -> dict[str, Any]:
        return placed(self.inputs, model)

    def labels(self) -> torch.Tensor:
        """For a loss on the reply alone."""
        labels = torch.full_like(self.inputs["input_ids"], -100)
        labels[:, self.reply] = self.inputs["input_ids"][:, self.reply]
        return labels


class PromptEncoder:
    def __init__(self, loaded: Loaded) -> None:
        self.processor, self._stops = loaded.processor, loaded.stops
        known, images = family(loaded.architecture), loaded.processor.image_processor
        self.template = Template(loaded.processor, known)
        self.image_options: dict[str, Any] = {name: False for name in _TILING if hasattr(images, name)}
        self._video_options: dict[str, Any] = {"do_sample_frames": False}
        unit = images.patch_size * images.merge_size if getattr(images, "merge_size", None) else None
        square = images.max_image_size["longest_edge"] if loaded.architecture == "smolvlm" else None
        limits = (images.size.get("shortest_edge"), images.size.get("longest_edge")) if unit else (None, None)
        self.geometry = Geometry(unit, square, known.timed, *limits)
        if unit or square:
            self.image_options["do_resize"] = self._video_options["do_resize"] = False

    def encode(self, messages: Sequence[Message], thinking: bool = False) -> Encoded:
        """A whole conversation through the model's processor. It may end with the assistant's turn."""
        contents = {part: self.geometry.read(part) for part in media(messages)}
        return self.encode_turns(conversation(messages, contents), thinking)

    def encode_turns(self, turns: Sequence[Turn], thinking: bool = False) -> Encoded:
        made = self.processed(self.render(turns, thinking), shots(turns))
        kept = made["input_ids"] != self.template.breaker
        inputs = {
            name: value[kept][None]
            if name.endswith(("_ids", "attention_mask")) and value.shape == kept.shape
            else value
            for name, value in made.items()
        }
        length = int(kept.sum())
        return Encoded(inputs, self._reply(turns, length) if turns[-1].role == "assistant" else slice(length, length))

    def render(self, turns: Sequence[Turn], thinking: bool = False) -> str:
        """The prompt, with one placeholder for each shot."""
        self.sorted(shots(turns))
        return self.template.render(turns, thinking)

    def processed(self, text: str, mixed: Sequence[Shot], device: torch.device | None = None, **more: Any) -> Any:
        """What the processor makes of a text and its shots. With `device`, images are prepared there."""
        images, videos = self.sorted(mixed)
        if images:
            options = self.image_options | ({"device": device} if device else {})
            more |= {"images": [[shot.pictures[0] for shot in images]], "images_kwargs": options}
        if videos:
            options = self._video_options | {"video_metadata": [_metadata(shot.times or ()) for shot in videos]}
            more |= {"videos": [_pixels(shot) for shot in videos], "videos_kwargs": options}
        try:
            return self.processor(text=[text], add_special_tokens=self.opens(text), return_tensors="pt", **more)
        except ValueError as error:
            raise EgoqaError(f"the model's processor refuses this request: {error}") from None

    def tokens(self, text: str) -> list[int]:
        """Of a rendered prompt."""
        found = self.processor.tokenizer.encode(text, add_special_tokens=self.opens(text), verbose=False)
        return [token for token in found if token != self.template.breaker]

    def sorted(self, mixed: Sequence[Shot]) -> tuple[list[Shot], list[Shot]]:
        """Images and videos."""
        images, videos = [s for s in mixed if s.times is None], [s for s in mixed if s.times is not None]
        if videos and not hasattr(self.processor, "video_processor"):
            raise EgoqaError("this model has no video input of its own; use --video-input images")
        if videos and images and self.geometry.square:
            raise EgoqaError("this model cannot take images and a video together; use --video-input images")
        if len({len(shot.pictures) for shot in videos}) > 1 and not (self.geometry.unit or self.geometry.square):
            raise EgoqaError(
                "this model needs the same number of frames from every video in a prompt; use --support-frames 0, "
                "a lower --max-frames or --video-input images"
            )
        return images, videos

    def opens(self, text: str) -> bool:
        """Whether the tokenizer should add its opening token, which some templates write themselves."""
        opening = self.processor.tokenizer.bos_token
        return not (opening and text.startswith(opening))

    def _reply(self, turns: Sequence[Turn], length: int) -> slice:
        # Counted from the end, where placeholders for frames make no difference.
        prompt, whole = (self.tokens(self.template.render(part)) for part in (turns[:-1], turns))
        start = next((n for n, (a, b) in enumerate(zip(prompt, whole, strict=False)) if a != b), len(prompt))
        tail = whole[start:]
        end = next((n + 1 for n, token in enumerate(tail) if token in self._stops), len(tail))
        return slice(length - len(tail), length - len(tail) + end)


def placed(inputs: dict[str, Any], model: Any) -> dict[str, Any]:
    """On the model's device, and pixels in its dtype."""
    return {
        name: value.to(model.device, model.dtype if value.is_floating_point() else None)
        if isinstance(value, torch.Tensor)
        else value
        for name, value in inputs.items()
    }


def _pixels(video: Shot) -> Any:
    return np.stack([np.asarray(picture) for picture in video.pictures])


def _metadata(times: Sequence[float]) -> VideoMetadata:
    ticks = [round(time * _TICKS) for time in times]
    # Some processors derive the interval between frames from this total.
    total = max(1, round((ticks[-1] - ticks[0]) * len(ticks) / max(1, len(ticks) - 1)))
    return VideoMetadata(total_num_frames=total, fps=_TICKS, frames_indices=ticks)


class TokenCounter:
    """Counts with the model's own tokenizer and resize rule, without decoding a frame."""

    def __init__(self, encoder: PromptEncoder) -> None:
        self._encoder = encoder
        self._growths: dict[Hashable, int] = {}

    def count(self, messages: Sequence[Message], thinking: bool = False) -> int:
        turns = conversation(messages, {part: self._encoder.geometry.blank(part) for part in media(messages)})
        return self._written(turns, thinking) + sum(map(self._growth, shots(turns)))

    def of_prompt(self, text: str, shown: Sequence[Shot]) -> int:
        """For a whole prompt that is rendered already."""
        return len(self._encoder.tokens(text)) + sum(self._growth(shot, len(shown) == 1) for shot in shown)

    def _written(self, turns: Sequence[Turn], thinking: bool = False) -> int:
        return len(self._encoder.tokens(self._encoder.render(turns, thinking)))

    def _growth(self, shot: Shot, alone: bool = False) -> int:
        """The tokens that the processor adds to this shot's placeholder. It sees each shape once."""
        shape = (shot.pictures[0].size, shot.times, alone)
        if shape not in self._growths:
            # Some processors give an image more tokens when it is the only one.
            copies = 2 if shot.times is None and not alone else 1
            turns = [Turn("user", [item for _ in range(copies) for item in ("Look.", shot)] + ["Why?"])]
            self._growths[shape] = (self._encoder.encode_turns(turns).length - self._written(turns)) // copies
        return self._growths[shape]
