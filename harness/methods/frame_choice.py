"""--frames-by: choosing a question's frames before any method sees it."""

from collections.abc import Sequence

from egoqa.errors import EgoqaError
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.settings import Settings
from egoqa.harness.methods.base import Method, Steps
from egoqa.harness.methods.frames_by_question import by_question
from egoqa.harness.methods.frames_by_time import by_time
from egoqa.harness.methods.route import ways_of
from egoqa.harness.prompting.prompter import Prompter


def chooser(settings: Settings) -> str | None:
    """None where the frames are evenly spaced, or there are none."""
    return None if settings.frames_by == "even" or settings.video == "none" else settings.frames_by


def choosers(method: Method, settings: Settings) -> set[str | None]:
    """Those that the run uses, in any of its routes."""
    return {chooser(way.over(settings)) for way in ways_of(method)}


def choose_frames(sample: Sample, prompts: Prompter, seconds: float | None, frame_rules: int) -> Steps[Sample | str]:
    """The question with its frames chosen, or a sentence on why it keeps the usual ones."""
    if prompts.settings.frames_by == "time":
        return by_time(sample, prompts, seconds, whole_times=frame_rules > 1)
    return (yield from by_question(sample, prompts))


def check_chooser(settings: Settings, samples: Sequence[Sample]) -> None:
    if chooser(settings) == "time" and settings.video != "full":
        raise EgoqaError(f"--frames-by time and --video {settings.video} both decide which part of a video is shown")
    if (
        chooser(settings) == "question"
        and not (settings.max_frames or settings.fps)
        and not any(sample.clip for sample in samples)
    ):
        raise EgoqaError(
            "--frames-by question needs --max-frames here, as all of a question's frames are shown without"
        )
