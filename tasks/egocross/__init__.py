"""EgoCross: first-person questions from surgery, industry, extreme sports and animals."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.task import Protocol, Source, Task
from egoqa.harness.runs.record import Run
from egoqa.tasks.egocross import locations, prompts, questions, submission, taxonomy


class EgoCross(Task):
    name = "egocross"
    summary = "Multiple-choice questions on surgery, industry, extreme sports and animals"
    temporal_types = taxonomy.TEMPORAL_TYPES
    question_types = taxonomy.TYPES_BY_DOMAIN
    categories = taxonomy.CATEGORIES
    templates = prompts.CLOSED
    paper = prompts.PAPER
    recipe: ClassVar[Json] = {  # of Murakawa and Tamaki, arXiv 2605.27885
        "tune": "lora", "rank": 64, "alpha": 128, "dropout": 0.05, "layers": "language", "learning_rate": 1e-5,
        "schedule": "cosine", "warmup_steps": 0, "epochs": 6, "effective_batch": 1, "partner": "egocross-open",
    }  # fmt: skip
    how_to_obtain = "`egoqa data download egocross` fetches the dataset."

    def load(self, source: Source, split: str) -> list[Sample]:
        if split == self.support_split:
            return questions.read_support(source)
        return questions.read_test(source, self.open_ended)

    def type_from_wording(self, question: str) -> str | None:
        return taxonomy.type_from_wording(question)

    def download(self, folder: Path) -> None:
        locations.download(folder)

    def submit(self, run: Run, template: Path | None, out: Path, allow_missing: bool, filler: str | None) -> list[str]:
        if not template:
            raise EgoqaError("EgoCross needs --template, the leaderboard's submission_template.json")
        return submission.write_submission(run, template, out, allow_missing, filler)


class EgoCrossOpen(EgoCross):
    name = "egocross-open"
    summary = "The same questions without options, graded by a text-only judge"
    open_ended = True
    pass_mark = 4
    templates = prompts.OPEN
    paper: ClassVar[dict[str, Protocol]] = {}
    recipe: ClassVar[Json] = EgoCross.recipe | {"partner": "egocross"}

    def load(self, source: Source, split: str) -> list[Sample]:
        samples = super().load(source, split)
        if split != self.support_split:
            return samples
        texts = [dict(zip(s.letters, s.options, strict=True)).get(s.answer or "") for s in samples]
        return [replace(sample, options=(), answer=text) for sample, text in zip(samples, texts, strict=True)]
