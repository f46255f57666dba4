"""What a benchmark must define."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from msgspec import structs

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.judging import Judging
from egoqa.harness.core.origin import Origin
from egoqa.harness.core.rules import Rules
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.settings import Settings


@dataclass
class Source:
    """Where to read, and what a loader has to report."""

    data: Path
    support: Path | None = None  # where the support split is, if not with the rest
    clean: bool = False  # apply the task's cleaning
    problems: list[str] = field(default_factory=list)  # each names a file and a row; any of them stops a run
    remarks: list[str] = field(default_factory=list)  # printed, and recorded in the run
    dropped: list[str] = field(default_factory=list)  # ids that predictions may name, though the split leaves them out
    media_problems: list[str] = field(default_factory=list)  # these stop only what shows frames to a model
    dataset: Json | None = None  # set by the harness if `data` is a folder that it fills: see `Header.dataset`


@dataclass(frozen=True)
class Protocol:
    """How a paper ran a task. The user's own templates and settings still come first."""

    templates: Mapping[str, str] = field(default_factory=dict)
    settings: Json = field(default_factory=dict)  # a value of None leaves that setting to the model's service


class Task(ABC):
    """A benchmark: how to read its questions, and its default prompts and settings. Only `load` is required.

    class Kitchen(Task):
        name = "kitchen"

        def load(self, source, split):
            clip = Clip(str(source.data / "0001.mp4"))
            return [Sample("1", "What am I holding?", ("a whisk", "a knife"), "B", clip=clip)]
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    summary: ClassVar[str] = ""
    splits: ClassVar[tuple[str, ...]] = ("test", "support")  # the first is the default
    support_split: ClassVar[str] = "support"  # gives the examples, and is the one to train on
    open_ended: ClassVar[bool] = False
    mixed: ClassVar[bool] = False  # some questions have options and some are open; `open_ended` is then False
    has_cleaning: ClassVar[bool] = False
    rough_times: ClassVar[bool] = False  # its published times may run past a video's end, which is named, not refused
    judge_frames: ClassVar[int] = 0  # how many frames of the whole video a judge sees
    pass_mark: ClassVar[float | None] = None  # the judge's score that counts as correct; None asks for yes or no
    temporal_types: ClassVar[frozenset[str]] = frozenset()  # these get timestamps by default
    question_types: ClassVar[Mapping[str, Sequence[str]]] = {}  # by domain
    categories: ClassVar[Mapping[str, str]] = {}  # by question type
    templates: ClassVar[Mapping[str, str]] = {}  # replace those of prompting/templates.py
    defaults: ClassVar[Json] = {}  # by their names in `Settings`
    recipe: ClassVar[Json] = {}  # fine-tuning defaults, by their names in `Recipe`
    # For --protocol paper, under "local", "hosted" and "training". One under a local model's architecture comes first.
    paper: ClassVar[Mapping[str, Protocol]] = {}
    submission_name: ClassVar[str] = "submission.zip"  # where `egoqa submit` writes unless told otherwise
    option_numbers: ClassVar[str | None] = None  # "from-0" or "from-1", if the benchmark's own files number options
    prediction_column: ClassVar[str | None] = None  # where the benchmark's own predictions files have the reply
    how_to_obtain: ClassVar[str] = ""
    origin: ClassVar[Origin | None] = None  # where its data is fetched from if --data is not given
    definition: ClassVar[Json | None] = None  # a user's benchmark file, as a run keeps it
    before_the_models: ClassVar[tuple[str, ...]] = ()  # the `defaults` that such a file sets, which a model's yield to
    paper_rules: ClassVar[Rules | None] = None  # with --protocol paper, the loaded task has these as its `rules`
    rules: Rules = Rules()

    @abstractmethod
    def load(self, source: Source, split: str) -> list[Sample]:
        """The split's samples, in file order. Open no media: the harness hashes and checks them.

        Add each bad row to `source.problems` and go on. Raise EgoqaError if the split cannot be read at all.
        """

    def variant(self, source: Source, split: str) -> str | None:
        """The name of the task that this data is really for, such as the open-answer form of a multiple-choice task."""
        return None

    def as_asked(self, sample: Sample, settings: Settings) -> Sample:
        """The question as a method gets it, for wording that depends on the run's frames. Keep the options' order."""
        return sample

    def read_answer(self, reply: str, sample: Sample, usual: str | None) -> str | None:
        """Override this for a parser of your own. Return a letter, an open answer's text, or None for no answer.

        `usual` is what egoqa's parser read. `sample` has the options in the order shown, and no answer.
        """
        return usual

    def is_correct(self, prediction: str, sample: Sample, usual: float) -> float:
        """Override this for a scorer of your own. Return True, False, or partial credit from 0 to 1.

        `usual` says if it is the right letter or an exact match. Under relative accuracy, it is that credit.
        """
        return usual

    @property
    def judging(self) -> Judging:
        """`rules.judge`, with `pass_mark` and `judge_frames` in it. The harness reads only this."""
        judge = self.rules.judge
        pass_mark = judge.pass_mark if self.pass_mark is None else self.pass_mark
        return structs.replace(judge, pass_mark=pass_mark, frames=self.judge_frames or judge.frames)

    @property
    def has_own_parser(self) -> bool:
        return type(self).read_answer is not Task.read_answer

    @property
    def has_own_scorer(self) -> bool:
        return type(self).is_correct is not Task.is_correct

    def type_from_wording(self, question: str) -> str | None:
        """The type of a question that has none, if keyword rules can tell it."""
        return None

    def canonical_question(self, question: str) -> str:
        """A form of the question that is the same before and after cleaning."""
        return question

    def marks(self, sample: Sample) -> tuple[str, ...]:
        """A question that shares any mark with one that a model was trained on counts as trained on."""
        return replace(sample, question=self.canonical_question(sample.question)).marks

    def is_cleaned(self, source: Source, split: str) -> bool:
        """Whether the split's file was written by the task's cleaning."""
        return False

    def clean(self, data: Path, out: Path) -> Any:
        """Write the cleaned files to `out`, and return a table of what changed."""
        raise EgoqaError(f"{self.name} has no cleaned form")

    def submit(self, run: Any, template: Path | None, out: Path, allow_missing: bool, filler: str | None) -> list[str]:
        """Write a `Run` in the leaderboard's format, and return the ids of the questions that have no answer."""
        raise EgoqaError(f"{self.name} has no leaderboard file to write")


def typed(task: Task, sample: Sample, kind: str | None = None) -> Sample:
    """The sample with the type that is known without a model, else `kind`, and its category."""
    kind = sample.type or task.type_from_wording(sample.question) or kind
    category = sample.category or task.categories.get(kind or "")
    return (
        sample if (kind, category) == (sample.type, sample.category) else replace(sample, type=kind, category=category)
    )


def possible_types(task: Task, sample: Sample) -> Sequence[str]:
    """Those that a model may choose from."""
    return sample.possible_types or task.question_types.get(sample.domain, ())


def needs_model(task: Task, sample: Sample, classify: str) -> bool:
    """Whether a model has to pick the sample's type."""
    if len(possible_types(task, sample)) < 2:  # there is nothing to choose from
        return False
    return classify == "model" or (sample.type is None and (classify == "untyped" or not typed(task, sample).type))
