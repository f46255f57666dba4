"""The clips that the contrastive strategy compares: the answer's interval, and negatives."""

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from egoqa.harness.core.chat import Span
from egoqa.harness.core.sample import Clip, Sample

MARGIN = 0.5  # seconds between the interval and a negative: annotators' bounds are rough, and a frame has a length
_SHORTEST = 0.5


class Draw(NamedTuple):
    """Each clip's `interval` is the part to show."""

    positive: Clip
    negatives: list[Clip]


class Sampler:
    def __init__(self, samples: Sequence[Sample]) -> None:
        # One file can have two names, so files count by their content.
        self._clips = {(s.clip.digest, s.clip.span): (s.video, s.clip) for s in samples if s.clip}

    def draw(self, sample: Sample, count: int, random: Random) -> Draw | None:
        """Half of the negatives from the same video and half from others; all of one kind where the other is lacking.

        None without an interval inside the video, or without anything to draw from.
        """
        clip = sample.clip
        if not clip or not clip.interval:
            return None
        (start, end), (first, last) = clip.interval, self._bounds(clip)
        if start >= last or end < first:
            return None
        free = [(a, b) for a, b in ((first, start - MARGIN), (end + MARGIN, last)) if b - a >= _SHORTEST]
        # Another clip of the same source video may show the same moment.
        others = [c for video, c in self._clips.values() if video != sample.video and c.digest != clip.digest]
        if not free and not others:
            return None
        own = 0 if not free else (count + 1) // 2 if others else count
        places = [(clip, span) for span in random.choices(free, [b - a for a, b in free], k=own)] if own else []
        places += [(other, self._bounds(other)) for other in random.choices(others, k=count - own)]
        wanted = max(_SHORTEST, end - start)
        return Draw(clip, [source._replace(interval=_within(span, wanted, random)) for source, span in places])

    def _bounds(self, clip: Clip) -> Span:
        """The seconds of the file that count as this clip."""
        first, last = clip.span or (0.0, math.inf)
        return max(0.0, first), min(clip.facts.file_seconds if clip.facts else 0.0, last)


def _within(span: Span, wanted: float, random: Random) -> Span:
    """As long as the interval where there is room, so that length gives nothing away."""
    length = min(wanted, span[1] - span[0])
    start = span[0] + random.random() * (span[1] - span[0] - length)
    return start, min(span[1], start + length)
