"""The checks that come before a run is written in a leaderboard's format."""

from collections.abc import Sequence
from pathlib import Path

from egoqa.errors import EgoqaError
from egoqa.harness.runs.record import Run


def require_submittable(run: Run, task: str, splits: Sequence[str], out: Path, suffixes: Sequence[str]) -> None:
    settings = run.header.settings
    if settings["task"] != task or settings["split"] not in splits:
        raise EgoqaError(
            f"the leaderboard takes {task}'s {splits[0]} split, not {settings['task']}'s {settings['split']}"
        )
    if (settings["shuffles"] or 0) > 1:
        raise EgoqaError("this run has several predictions for each question; use --vote instead of --shuffles")
    if out.suffix.lower() not in suffixes:
        raise EgoqaError(f"{out}: the submission's name must end in {' or '.join(suffixes)}")


def require_whole(run: Run, questions: int, allow_missing: bool) -> None:
    """For a leaderboard that has no template to say which questions it expects."""
    done = sum(record.status != "error" for record in run.records)
    if done < max(questions, len(run.records)) and not allow_missing:
        raise EgoqaError(
            f"the run covers {done:,} of the leaderboard's {questions:,} questions. Finish it on the whole split, or "
            "pass --allow-missing"
        )


def filler_letter(filler: str | None, letters: str) -> str:
    """The empty text where there is no filler."""
    letter = (filler or "").strip().upper()
    if letter not in ("", *letters):
        raise EgoqaError(f"--filler must be {', '.join(letters[:-1])} or {letters[-1]}")
    return letter
