"""From messages to conversations whose pictures are decoded and sized, ahead of the model."""

import math
import os
from collections import ChainMap, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple

from PIL import Image as Pillow

from egoqa.cache.frames import NO_FRAMES, FrameStore
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Image, Message, Phase, Role, Video
from egoqa.harness.media.images import Picture, fitted, image_size, load_image
from egoqa.harness.models.base import Job

READING_THREADS = min(8, os.cpu_count() or 1)
_TYPICAL_SECONDS = 100.0


@dataclass(frozen=True)
class Shot:
    """What one placeholder in the prompt stands for: an image, or with `times` a video."""

    key: Hashable
    pictures: tuple[Picture, ...] = field(compare=False)
    times: tuple[float, ...] | None = field(default=None, compare=False)


Content = Sequence[str | Shot]


class Turn(NamedTuple):
    role: Role
    content: Content


@dataclass(frozen=True)
class Geometry:
    """The picture sizes that a model takes. Frames are brought to them here, so no processor can enlarge them."""

    unit: int | None = None  # both sides are multiples of this
    square: int | None = None  # or every picture has this side
    timed: bool = False  # see `Architecture.timed`
    least_pixels: int | None = None  # the processor's own limits
    most_pixels: int | None = None

    def size(self, width: int, height: int, cap: int | None) -> tuple[int, int]:
        if self.square:
            return self.square, self.square
        if not (unit := self.unit):
            return width, height
        columns, rows = max(1, round(width / unit)), max(1, round(height / unit))
        if cap and columns * rows * unit**2 > cap:
            # Qwen's own rule, and then a bound for strips so thin that one side rounds to nothing.
            shrink, most = math.sqrt(width * height / cap), max(1, cap // unit**2)
            columns, rows = (min(most, max(1, math.floor(side / shrink / unit))) for side in (width, height))
        return columns * unit, rows * unit

    def read(self, part: Image | Video, store: FrameStore = NO_FRAMES) -> Content:
        if isinstance(part, Image):
            picture = load_image(self._source(part))
            return [Shot(part, (self._resized(picture, self._image_size(part, picture.size)),))]
        from egoqa.harness.media.video import read_frames

        frames = read_frames(part, store)
        pictures = [self._resized(frame.picture, self._video_size(part)) for frame in frames]
        return self._video(part, pictures, [frame.time for frame in frames])

    def blank(self, part: Image | Video) -> Content:
        """Empty pictures of the sizes that `read` would give, with nothing decoded. A video's times are made up."""
        if isinstance(part, Image):
            return [Shot(part, (_empty(self._image_size(part, image_size(self._source(part)))),))]
        picture = _empty(self._video_size(part))
        return self._video(part, [picture] * part.frames, [_TYPICAL_SECONDS + n for n in range(part.frames)])

    def _source(self, image: Image) -> Image:
        """The model's grid is reached from the original in one resize, unless the request has a grid of its own."""
        return replace(image, max_pixels=None) if self.unit and not image.grid else image

    def _image_size(self, image: Image, size: tuple[int, int]) -> tuple[int, int]:
        if self.unit and image.grid:
            # As in the scripts that such a request follows, the processor's own limits come second.
            return fitted(size, Image("", self.most_pixels, grid=self.unit, min_pixels=self.least_pixels))
        return self.size(*size, image.max_pixels)

    def _video_size(self, video: Video) -> tuple[int, int]:
        """As for an image, the model's grid is worked out from the original's shape."""
        return (
            self.size(*video.shape, video.max_pixels)
            if self.unit and video.shape
            else self.size(*video.frame_size, None)
        )

    def _video(self, video: Video, pictures: Sequence[Picture], times: Sequence[float]) -> Content:
        stamps = [video.stamp.format(time=f"{time:.1f}") for time in times] if video.stamp else []
        if video.native:
            shot = Shot(video, tuple(pictures), tuple(times))
            return [" ".join(stamps), shot] if stamps and not self.timed else [shot]
        # Named by its time, a frame is recognised in whichever selection it returns.
        source = video.digest, video.track, video.hdr, video.size, video.max_pixels, video.span
        frames = [Shot((source, t), (p,)) for t, p in zip(times, pictures, strict=True)]
        return [item for pair in zip(stamps, frames, strict=True) for item in pair] if stamps else frames

    def _resized(self, picture: Picture, size: tuple[int, int]) -> Picture:
        resample = Pillow.Resampling.LANCZOS if self.square else Pillow.Resampling.BICUBIC  # as each processor would
        return picture if size == picture.size else picture.resize(size, resample)


@lru_cache(maxsize=64)
def _empty(size: tuple[int, int]) -> Picture:
    return Pillow.new("RGB", size)


def blanked(content: Content) -> Content:
    """With empty pictures of the same sizes, which take no memory."""
    return [
        i if isinstance(i, str) else replace(i, pictures=tuple(_empty(p.size) for p in i.pictures)) for i in content
    ]


def conversation(messages: Sequence[Message], contents: dict[Image | Video, Content]) -> list[Turn]:
    turns = []
    for message in messages:
        content: list[str | Shot] = []
        for item in (item for part in message.parts for item in ([part] if isinstance(part, str) else contents[part])):
            # Chat templates would run neighbouring texts together.
            if isinstance(item, str) and content and isinstance(last := content[-1], str):
                content[-1] = f"{last}\n{item}"
            else:
                content.append(item)
        turns.append(Turn(message.role, content))
    return turns


def media(messages: Sequence[Message]) -> list[Image | Video]:
    return list(dict.fromkeys(part for message in messages for part in message.parts if not isinstance(part, str)))


def shots(turns: Iterable[Turn]) -> list[Shot]:
    return [item for turn in turns for item in turn.content if isinstance(item, Shot)]


_Reading = dict[Image | Video, Future[Content]]


class Reader:
    """Reads on other threads. What a request has in common with the one before it is not read again."""

    def __init__(self, geometry: Geometry, store: FrameStore) -> None:
        self._read = partial(geometry.read, store=store)
        self._pool = ThreadPoolExecutor(READING_THREADS, "egoqa-frames")
        self._last: _Reading = {}
        self._dialogues: _Reading = {}

    def of_jobs(self, jobs: Sequence[Job], ahead: int) -> Iterator[list[Turn] | EgoqaError]:
        """As `stream`. Dialogues that grow side by side keep their frames from one round to the next."""
        if turns := [job.request.messages for job in jobs if job.phase == Phase.DIALOGUE]:
            self._dialogues = self._begin([message for messages in turns for message in messages])
        return self.stream((job.request.messages for job in jobs), ahead)

    def stream(self, requests: Iterable[Sequence[Message]], ahead: int) -> Iterator[list[Turn] | EgoqaError]:
        """One conversation or error for each request, in order, with up to `ahead` more being read meanwhile."""
        begun: deque[tuple[Sequence[Message], _Reading]] = deque()
        for messages in requests:
            self._last = self._begin(messages)
            begun.append((messages, self._last))
            if len(begun) > ahead:
                yield _finished(*begun.popleft())
        while begun:
            yield _finished(*begun.popleft())

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._last, self._dialogues = {}, {}

    def _begin(self, messages: Sequence[Message]) -> _Reading:
        begun = ChainMap(self._last, self._dialogues)
        return {part: begun.get(part) or self._pool.submit(self._read, part) for part in media(messages)}


def _finished(messages: Sequence[Message], reading: _Reading) -> list[Turn] | EgoqaError:
    try:
        return conversation(messages, {part: future.result() for part, future in reading.items()})
    except EgoqaError as error:
        return error
