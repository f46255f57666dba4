"""QaEgo4D: questions about long first-person videos, with open or multiple-choice answers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from egoqa.cache.keys import Json
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.task import Protocol, Source, Task
from egoqa.harness.report.table import Table
from egoqa.tasks.qaego4d.cleaning import cleaning_of, write_cleaned
from egoqa.tasks.qaego4d.layout import SPLITS, find_split
from egoqa.tasks.qaego4d.rows import question_key
from egoqa.tasks.qaego4d.rules import TYPES, mend_question, question_type
from egoqa.tasks.qaego4d.samples import load_samples

_SYSTEM = "You answer questions about a video that was filmed from the asker's own point of view."
_DEFAULTS = {"max_frames": 32, "resolution": 336, "support_size": 4}
# The paper's, but for the number of epochs, which is our choice.
_RECIPE = {
    "tune": "full", "learning_rate": 3e-6, "weight_decay": 0.0, "schedule": "cosine", "warmup_steps": 1000,
    "effective_batch": 128, "epochs": 3,
}  # fmt: skip

# The structure of the paper's prompts, in our own words.
_CASE = "Question: {question}\nCorrect answer: {answer}\nPredicted answer: {prediction}"
_VERDICT = 'Reply with one JSON object and nothing else: {{"pred": "yes" or "no", "score": an integer from 0 to 5}}'
_LENIENCY = (
    "Accept synonyms, paraphrases, a more general or more specific term, and a partial answer that keeps the core "
    "meaning."
)
_GEMINI_JUDGE = (
    f"These frames come from the video that a question is about. Look at them, and decide whether the predicted answer "
    f"is right. {_LENIENCY}\n\n{_CASE}\n\n{_VERDICT}"
)
_PAPER_CLOSED = {"system": "", "question": "Question about the video: {question}\nOptions:\n{options}\n{reply_format}"}
_PAPER_OPEN = {
    "system": "",
    "question": "Question about the video: {question}\nAnswer with a concise phrase, not a sentence.",
    "judge_system": "You grade answers to questions about a video. Compare the meaning of the predicted answer with "
    f"that of the correct one, with the video's frames as context. {_LENIENCY}",
    "judge": f"{_CASE}\n\n{_VERDICT}",
    "judge_system.gemini": "",
    "judge_system.vertex": "",
    "judge.gemini": _GEMINI_JUDGE,
    "judge.vertex": _GEMINI_JUDGE,
}
_USES = ("local", "hosted", "training")


class QaEgo4D(Task):
    splits = SPLITS
    support_split = "train"
    has_cleaning = True
    rough_times = True
    question_types: ClassVar[Mapping[str, Sequence[str]]] = {"all": TYPES}
    how_to_obtain = (
        "Sign the Ego4D licence at https://ego4d-data.org and fetch the clips with its `ego4d` tool, which puts them "
        "in v1/clips. The annotations come from QaEgo4D's authors, GroundVQA or ReKV, under their terms; put them "
        "beside v1. `--video none` needs no clips."
    )

    def load(self, source: Source, split: str) -> list[Sample]:
        return load_samples(source, split, closed=not self.open_ended)

    def canonical_question(self, question: str) -> str:
        return question_key(mend_question(question))

    def clean(self, data: Path, out: Path) -> Table:
        return write_cleaned(data, out)

    def is_cleaned(self, source: Source, split: str) -> bool:
        return cleaning_of(find_split(source, split, closed=not self.open_ended).path) is not None

    def type_from_wording(self, question: str) -> str:
        return question_type(question)


class CloseQA(QaEgo4D):
    name = "qaego4d-close"
    summary = "QaEgo4D CloseQA: four options, long video, five shuffles"
    defaults: ClassVar[Json] = _DEFAULTS | {"shuffles": 5}
    recipe: ClassVar[Json] = _RECIPE | {"partner": "qaego4d-open"}
    paper = dict.fromkeys(_USES, Protocol(_PAPER_CLOSED))
    templates: ClassVar[Mapping[str, str]] = {
        "system": _SYSTEM,
        "question": "{question}\n{options}\n{reply_format}",
        "reply_format": "Reply with the right option exactly as it is written, and nothing else.",
        "answer": "{text}",
    }


class OpenQA(QaEgo4D):
    name = "qaego4d-open"
    summary = "QaEgo4D OpenQA: short free answers, long video"
    open_ended = True
    judge_frames = 32
    defaults: ClassVar[Json] = _DEFAULTS
    recipe: ClassVar[Json] = _RECIPE | {"partner": "qaego4d-close"}
    paper = dict.fromkeys(_USES, Protocol(_PAPER_OPEN))
    templates: ClassVar[Mapping[str, str]] = {
        "system": _SYSTEM,
        "question": "{question}\nAnswer with one short phrase.",
        "answer": "{text}",
        "feedback_right": 'Yes, the reference answer is "{right}". In one or two sentences, say which visual evidence '
        "decided it.",
        # A paraphrase can be right, so the teacher does not call it a mistake.
        "feedback_wrong": 'You answered "{given}", and the reference answer is "{right}". In two or three sentences, '
        "say which visual evidence supports the reference and, if your answer means something else, what misled you.",
        "feedback_none": 'Your reply gave no answer. The reference answer is "{right}". Say which visual evidence '
        "supports it.",
    }
