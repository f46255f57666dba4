"""HD-EPIC: questions about several videos and stills from kitchens, with times and boxes in their text."""

import math
import re
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, ValidationError, convert

from egoqa.errors import BadCell, noted_in
from egoqa.harness.core.files import read_json
from egoqa.harness.core.sample import LETTERS, Clip, Sample
from egoqa.harness.core.settings import Settings
from egoqa.harness.core.task import Source
from egoqa.harness.data.cells import as_seconds
from egoqa.harness.prompting.frames import VIDEO_FRAMES
from egoqa.tasks.benchmark import Benchmark, Found
from egoqa.tasks.table.clips import Clips

_SIDE = 1408  # of the videos, in pixels
_TAG = re.compile(r"<(?:TIME|BBOX)\b[^>]*>?")
_TIME_TAG = re.compile(r"<TIME ([\d:.]+) ([^>]+)>")
_BOX_TAG = re.compile(r"<BBOX((?: \d{1,5}(?:\.\d+)?){4}) ?>")
_TIME = re.compile(r"(-?\d+\.\d{3})s(?: of (\w+ \d+))?")  # these two are what the tags become
_BOX = re.compile(r"\(\d+, \d+, \d+, \d+\)")


class _Input(Struct, forbid_unknown_fields=True):
    id: Annotated[str, Meta(pattern=r"^\w+-[\w-]+$")]  # begins with its folder's name, as in P01-20240202-110250
    start_time: str | None = None
    end_time: str | None = None
    time: str | None = None  # of a still


class _Row(Struct):
    inputs: Annotated[dict[Annotated[str, Meta(pattern=r"^\w+ \d+$")], _Input], Meta(min_length=1)]
    question: str
    choices: Annotated[list[str | list[str]], Meta(max_length=len(LETTERS))]
    correct_idx: Annotated[int, Meta(ge=0, lt=len(LETTERS))] | None = None


class HdEpic(Benchmark, file="shipped/hd-epic.toml"):
    option_numbers = "from-0"

    def samples(self, found: Found, source: Source, split: str) -> list[Sample]:
        samples = []
        for path in found.paths:
            if path.stem not in self.categories:
                source.problems.append(f"{path}: it does not have the name of one of HD-EPIC's 30 question files")
                continue
            for name, row in read_json(path, dict[str, Any]).items():
                with noted_in(source.problems, f"{path}: question {name}"):
                    samples.append(_sample(name, row, path, found.clips))
        return samples

    def canonical_question(self, question: str) -> str:
        """Without times and boxes, so that a predictions file may quote the question with its tags."""
        return _BOX.sub("", _TIME.sub("", _TAG.sub("", question)))

    def as_asked(self, sample: Sample, settings: Settings) -> Sample:
        """The paper's protocol speeds the videos up until they fit, and gives times on the clock of the faster ones."""
        if settings.protocol != "paper":
            return sample
        fps = settings.fps or 1.0
        speed = _speed_up([fps * _length(clip) for clip in sample.clips], settings.max_frames or VIDEO_FRAMES)
        # Where a model is told the frames' real times, or has no evenly spaced ones, the question's must be real too.
        real = settings.timestamps != "none" or settings.video_input == "native" or settings.frames_by != "even"
        real = real or settings.method == "locate"

        def on_clock(found: re.Match[str]) -> str:
            start = _start(next((clip for clip in sample.clips if clip.name == found[2]), sample.clips[0]))
            seconds = int(round(float(found[1]) + start, 3)) - int(start)  # the kit drops both fractions first
            clock = str(timedelta(seconds=abs(seconds) if real else abs(seconds) * fps // speed))
            return "-" * (seconds < 0) + clock.zfill(8).removeprefix("00:")

        question, *options = (_TIME.sub(on_clock, text) for text in (sample.question, *sample.options))
        return replace(sample, question=question, options=tuple(options), speed=speed)


def _sample(name: str, value: object, path: Path, files: Clips) -> Sample:
    try:
        row = convert(value, _Row)
    except ValidationError as error:
        raise BadCell(str(error).replace("$.", "")) from None
    clips = {key: _clip(key, given, files) for key, given in row.inputs.items()}
    # An item of a list may have commas of its own.
    texts = (row.question, *(choice if isinstance(choice, str) else "; ".join(choice) for choice in row.choices))
    question, *options = (_TAG.sub(lambda tag: _written_out(tag[0], clips), text.strip()) for text in texts)
    answer = None if row.correct_idx is None else LETTERS[row.correct_idx]
    videos = [given.id for given in row.inputs.values()]
    sample = Sample(name, question, tuple(options), answer, type=path.stem, video=videos[0], origin=str(path))
    return replace(sample, footage="+".join(videos)).with_clips(clips.values())


def _clip(name: str, given: _Input, files: Clips) -> Clip:
    start, end = (as_seconds(time or given.time, {"."}) for time in (given.start_time, given.end_time))
    if (start is None) != (end is None) or (given.time and (given.start_time or given.end_time)):
        raise BadCell(f"{name} needs both start_time and end_time, or only time, or none of them")
    span = None if start is None or end is None else (round(start, 3), round(end, 3))
    return Clip(files.path(f"{given.id.partition('-')[0]}/{given.id}"), span=span, name=name)


def _written_out(tag: str, clips: dict[str, Clip]) -> str:
    """A time in seconds from its input's start, or a box in thousandths of the frame."""
    if box := _BOX_TAG.fullmatch(tag):
        return str(tuple(int(float(pixels) / _SIDE * 1000) for pixels in box[1].split()))
    if not (time := _TIME_TAG.fullmatch(tag)) or time[2] not in clips:
        raise BadCell(f"{tag!r:.80} is neither a box nor a time in one of its inputs")
    seconds = round(as_seconds(time[1], {"."}) or 0.0, 3) - _start(clips[time[2]])
    return f"{seconds:.3f}s of {time[2]}" if len(clips) > 1 else f"{seconds:.3f}s"


def _start(clip: Clip) -> float:
    return clip.span[0] if clip.span else 0.0


def _length(clip: Clip) -> float:
    """In seconds, as the kit counts them. 0 in a run without video."""
    if not clip.facts:
        return 0
    return int(clip.span[1]) - int(clip.span[0]) if clip.span else clip.facts.file_seconds


def _speed_up(frames: list[float], budget: int) -> int:
    """The first of the kit's steps at which inputs with these numbers of frames fit."""
    speed = 1
    while (total := sum(max(1, math.ceil(count / speed)) for count in frames)) > max(budget, len(frames)):
        speed = math.ceil(speed * (1.5 if total > 2 * budget else 1.25))
    return speed
