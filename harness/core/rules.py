"""How a benchmark reads replies and makes a score of them."""

from typing import Literal

from msgspec import Struct

from egoqa.harness.core.judging import Judging, check_pattern


class Scoring(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The [score] table of a benchmark's file."""

    measure: Literal["exact-match", "relative-accuracy"] = "exact-match"  # of open answers
    mean_over: tuple[Literal["domain", "category", "type"], ...] = ()  # outermost first; none counts each question once
    reading: str | None = None  # a regular expression that finds the answer in a reply, instead of egoqa's parser

    def __post_init__(self) -> None:
        if len(set(self.mean_over)) < len(self.mean_over):
            raise ValueError("mean_over names a grouping twice")
        check_pattern("reading", self.reading)

    @property
    def is_numeric(self) -> bool:
        """Whether open answers are numbers, which no measure of text suits."""
        return self.measure == "relative-accuracy"


class Rules(Struct, frozen=True, omit_defaults=True):
    """A run records these, so that its reports need no task."""

    score: Scoring = Scoring()
    judge: Judging = Judging()

    def judged_by(self, judging: Judging) -> "Rules":
        """With a task's `judging`, pass mark included. Reports need that only where the judge has a scale."""
        return Rules(self.score, judging) if judging.scale else self
