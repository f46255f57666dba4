"""What the benchmarks that are read as tables have in common."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from egoqa.errors import BadCell, EgoqaError, NoSplit
from egoqa.harness.core.chat import Span
from egoqa.harness.core.sample import Clip, Sample
from egoqa.harness.core.task import Source
from egoqa.tasks.table.clips import Clips
from egoqa.tasks.table.layout import find_file

EGO4D_FOLDERS = tuple(f"{version}{name}" for name in ("video_540ss", "full_scale") for version in ("", "v1/", "v2/"))
"""Where the `ego4d` tool puts whole videos."""


def benchmark_file(place: Path, names: Sequence[str], advice: str) -> Path:
    """The place itself if it is a file, or else the first of these names that the folder has."""
    if place.is_file():
        return place
    for name in names:
        if found := find_file(place, [name]):
            return found
    raise NoSplit(f"{place}: found no {' or '.join(names)}. {advice}")


def note_size(source: Source, path: Path, samples: Sequence[Sample], published: int) -> None:
    if len(samples) != published and not source.problems:
        source.remarks.append(
            f"{path.name} gives {len(samples):,} questions and the published split has {published:,}, so the score "
            "cannot be set beside published ones."
        )


def cut_from(sample: Sample, clips: Clips, video: str, span: Span) -> Sample:
    """The question with its source video. Where its own clip is missing, it takes that span of the whole video."""
    try:
        whole = None if clips.find(sample.footage) else clips.find(video)
    except BadCell as error:
        raise EgoqaError(f"{sample.origin}: question {sample.id}: {error}") from None
    return replace(sample, video=video, clip=Clip(whole, span=span) if whole else sample.clip)
