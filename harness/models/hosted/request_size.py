"""How large a request is as a service gets it, and whether the model can take it."""

import math
import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from egoqa.errors import EgoqaError
from egoqa.harness.core import limits
from egoqa.harness.core.chat import Decoding, Image, Message, Request, Video
from egoqa.harness.core.model_facts import Bounds, ModelFacts
from egoqa.harness.core.plural import counted
from egoqa.harness.core.sizes import Size, capped
from egoqa.harness.models.base import Job

_BYTES_PER_TOKEN = 4
_MESSAGE_TOKENS = 4
_LIGHT_FRAME = 256 << 10  # bytes up to which no frame is compressed further; 141 such fit a request to OpenAI
_PIXELS_PER_BYTE = 8  # at least, in a larger frame that is compressed
_JPEG_BYTES_PER_PIXEL = 0.6  # footage at our best quality takes less
_TILE = 512
_STEP = 10_000  # between the values of --max-pixels that are tried


@dataclass(frozen=True, slots=True)
class RequestSize:
    text_tokens: int = 0
    image_tokens: int = 0
    images: int = 0
    bytes: int = 0  # on the wire, with every frame in the request itself

    @property
    def tokens(self) -> int:
        return self.text_tokens + self.image_tokens

    @property
    def shape(self) -> int:
        """Text only, or the frames' size to within a factor of two."""
        return (self.image_tokens // self.images).bit_length() if self.images else -1

    def __add__(self, other: "RequestSize") -> "RequestSize":
        return RequestSize(
            self.text_tokens + other.text_tokens,
            self.image_tokens + other.image_tokens,
            self.images + other.images,
            self.bytes + other.bytes,
        )


@dataclass(frozen=True)
class FrameRules:
    """How a model takes frames at one --media-resolution."""

    facts: ModelFacts
    resolution: str | None

    def kept(self, size: Size) -> Size:
        """The size to which the service would scale the frame."""
        by_name = {str(name): bounds for name, bounds in self.facts.keeps.items()}
        bounds = by_name.get(self.resolution or "default") or by_name.get("default") or Bounds()
        scale = min(
            (bounds.longest or math.inf) / max(size),
            (bounds.shortest or math.inf) / min(size),
            math.sqrt((bounds.pixels or math.inf) / (size[0] * size[1])),
        )
        return size if scale >= 1 else (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))

    def most_bytes(self, size: Size) -> float:
        return max(_LIGHT_FRAME, size[0] * size[1] / _PIXELS_PER_BYTE) if self.facts.compress else math.inf

    def tokens(self, size: Size) -> int:
        facts = self.facts
        if flat := {str(name): tokens for name, tokens in facts.frame_tokens.items()}:
            return flat.get(self.resolution or "default", max(flat.values()))
        if not facts.tile_tokens:
            return max(math.ceil(squares(self.kept(size), facts.patch) * facts.patch_tokens), facts.least_frame_tokens)
        base, each = facts.tile_tokens
        tiles = 0 if self.resolution == "low" else squares(self.kept(size), _TILE)
        return round((base + each * tiles) * facts.image_surcharge)


def squares(size: Size, side: int) -> int:
    return math.ceil(size[0] / side) * math.ceil(size[1] / side)


class RequestSizer:
    """Weighs each message once, however many requests share it."""

    def __init__(self, facts: ModelFacts, max_pixels: int | None = None) -> None:
        """With `max_pixels`, as if the run had that option."""
        self.facts, self._max_pixels = facts, max_pixels
        self._known: dict[tuple[str, str | None], RequestSize] = {}

    def weigh(self, messages: Iterable[Message], decoding: Decoding) -> RequestSize:
        total = RequestSize()
        for message in messages:
            key = (message.digest, decoding.media_resolution)
            if key not in self._known:
                rules = FrameRules(self.facts, decoding.media_resolution)
                parts = (self._part(part, rules) for part in message.parts)
                self._known[key] = sum(parts, RequestSize(_MESSAGE_TOKENS, bytes=64))
            total += self._known[key]
        return total

    def _part(self, part: str | Image | Video, rules: FrameRules) -> RequestSize:
        if isinstance(part, str):
            length = len(part.encode(errors="replace"))
            return RequestSize(math.ceil(length / _BYTES_PER_TOKEN), bytes=length + 32)
        from egoqa.harness.media.images import image_size

        if isinstance(part, Video):
            size = capped(part.frame_size, self._max_pixels)
            stamps = self._part(part.stamp * part.frames, rules) if part.stamp else RequestSize()
            length = _on_wire(_encoded_bytes(size, rules))
            return stamps + RequestSize(0, part.frames * rules.tokens(size), part.frames, part.frames * length)
        size = capped(image_size(part), self._max_pixels)
        original = image_size(Image(part.digest, None, part.path))
        if rules.kept(size) == original and part.path.lower().endswith((".jpg", ".jpeg")):
            length = _on_wire(min(_file_bytes(part.path), rules.most_bytes(size)))
        else:
            length = _on_wire(_encoded_bytes(size, rules))
        return RequestSize(0, rules.tokens(size), 1, length)


def first_frame(request: Request) -> Image | Video:
    """To have a server count one frame like this request's."""
    part = next(request.media())
    return replace(part, frames=1, indices=None, among=None, times=None) if isinstance(part, Video) else part


def _encoded_bytes(size: Size, rules: FrameRules) -> float:
    width, height = kept = rules.kept(size)
    return min(width * height * _JPEG_BYTES_PER_PIXEL + 1024, rules.most_bytes(kept))


def _on_wire(length: float) -> int:
    """As base64, in its JSON object."""
    return int(length * 4 / 3) + 96


def _file_bytes(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError as error:
        raise EgoqaError(f"{path}: {error.strerror}") from None


def check_sizes(jobs: Sequence[Job], model: str, sizer: RequestSizer, output_limit: Callable[[Decoding], int]) -> None:
    """Refuses requests that a model cannot take, and names an option that makes them fit."""
    facts = sizer.facts

    def excess(job: Job, sizer: RequestSizer) -> str | None:
        size = sizer.weigh(job.request.messages, job.request.decoding)
        if facts.images and size.images > facts.images:
            return f"{size.images:,} frames, where {facts.images:,} fit"
        tokens = size.text_tokens + round(size.image_tokens / facts.image_surcharge)
        tokens += output_limit(job.request.decoding) if facts.output_in_context else 0
        if facts.context and tokens > facts.context:
            return f"about {tokens:,} tokens with {size.images} frames, where {facts.context:,} fit"
        if facts.request_bytes and not facts.uploads and size.bytes > facts.request_bytes:
            return f"about {size.bytes / 1e6:.0f} MB, where {facts.request_bytes / 1e6:.0f} MB fit"
        return None

    def too_many(max_pixels: int) -> bool:
        smaller = RequestSizer(facts, max_pixels)
        return any(excess(job, smaller) for job in over)

    limited = facts.context or facts.images or facts.request_bytes
    if not (over := [job for job in jobs if limited and excess(job, sizer)]):
        return
    advice = "lower --max-frames or --support-frames"
    if fitting := bisect_left(range(_STEP, limits.IMAGE_PIXELS, _STEP), True, key=too_many):
        advice = f"With --max-pixels {fitting * _STEP} every call fits; or {advice}"
    else:
        advice = f"Smaller frames would not help; {advice}"
        advice += ", or use --media-resolution low" if facts.frame_tokens and not facts.images else ""
    largest = max(over, key=lambda job: sizer.weigh(job.request.messages, job.request.decoding).tokens)
    others = f" and {counted(len(over) - 1, 'other call')}" if len(over) > 1 else ""
    raise EgoqaError(f"{largest.label}{others}: too large for {model}: {excess(largest, sizer)}. {advice}")
