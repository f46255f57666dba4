"""What a user must know about the measured clips: times that they do not have, and what is done to their picture."""

from collections.abc import Sequence

from egoqa.harness.core.sample import END_OF_CLIP, Sample, listed_questions
from egoqa.harness.core.task import Source, Task
from egoqa.harness.media.inventory import owner

_ROUNDING_SECONDS = 1.0
_RATE_DRIFT = 1.001  # of times that were counted at 30 frames a second in a video with 29.97


def overrun(end: float, length: float, what: str = "the part to show", slack: float = 0.0) -> str | None:
    """Why a clip of this length cannot have this end, or None if it is past by no more than rounding."""
    if end == END_OF_CLIP or end <= length * _RATE_DRIFT + max(_ROUNDING_SECONDS, slack):
        return None
    return (
        f"{what} ends at {end:g} s, but the clip's picture lasts {length:g} s; times are in seconds, not milliseconds, "
        "and a spreadsheet takes 24:10 for hours and minutes"
    )


def report_findings(samples: Sequence[Sample], task: Task, source: Source) -> None:
    """Add to the source's problems and remarks."""
    source.problems += source.media_problems
    source.media_problems.clear()
    measured = [(sample, clip, clip.facts) for sample in samples if (clip := sample.clip) and clip.facts]
    late: dict[str, Sample] = {}
    for sample, clip, facts in measured:
        for what, times in (("the part to show", clip.span), ("the evidence", clip.interval)):
            if times and (cause := overrun(times[1], facts.file_seconds, what)):
                if task.rough_times:
                    late[sample.id] = sample
                else:
                    source.problems.append(f"{clip.path}: {cause} ({owner(sample)})")
    found = {
        "The times run past the video's end, and count only up to there": list(late.values()),
        "The part to show starts before the video, and counts from its first frame": [
            sample for sample, clip, _ in measured if clip.span and clip.span[0] < -_ROUNDING_SECONDS
        ],
        "The video is HDR, and is tone-mapped": [sample for sample, _, facts in measured if facts.hdr],
        "The file has several video tracks, and only its main one is shown": [
            sample for sample, _, facts in measured if facts.tracks > 1
        ],
    }
    source.remarks += [f"{finding}: {listed_questions(those)}." for finding, those in found.items() if those]
