"""QaEgo4D: questions about long first-person videos, with open or multiple-choice answers."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError, NoSplit
from egoqa.harness.core.files import read_json
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.task import Protocol, Source, Task
from egoqa.harness.report.table import Table
from egoqa.tasks.benchmark import OPEN_TEMPLATES
from egoqa.tasks.qaego4d.cleaning import cleaned_split, cleaning_of, write_cleaned
from egoqa.tasks.qaego4d.layout import SPLITS, Ego4DClips, find_split
from egoqa.tasks.qaego4d.rows import as_sample, oddities, parse_rows, question_key
from egoqa.tasks.qaego4d.rules import TYPES, mend_question, question_type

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
_GPT_JUDGE = """You grade answers to questions about a video, of which you see some frames. An answer matches if:
1. It means the same as the correct answer.
2. It is about the same thing, and differs only a little in size, place or colour.
3. It uses a synonym, or a wider or narrower term.
4. It gives a part of the correct answer that keeps its core.

Each of these is a match:
- How many jars did I open? Correct: "three". Predicted: "three small glass jars".
- Where did I leave the torch? Correct: "beside the front door". Predicted: "in the entrance".
- What colour was the towel? Correct: "green and white". Predicted: "green".
- What did I put in the bag? Correct: "fruit". Predicted: "a pear"."""
_GEMINI_JUDGE = (
    "These frames come from the video that a question is about. Consider them, and decide whether the predicted answer "
    f"is right. Accept synonyms and paraphrases.\n\n{_CASE}\n\n{_VERDICT}"
)
_PAPER_CLOSED = {
    "system": "",
    "question": "Answer the question about this video. {reply_format}\n"
    "Question: {question}\nOptions:\n{options}\nAnswer:",
}
_PAPER_OPEN = {
    "system": "",
    "question": "Answer the question about this video with a concise phrase.\nQuestion: {question}\nAnswer:",
    "judge_system": _GPT_JUDGE,
    "judge": f"{_CASE}\n\n{_VERDICT}",
    "judge_system.gemini": "",
    "judge_system.vertex": "",
    "judge.gemini": _GEMINI_JUDGE,
    "judge.vertex": _GEMINI_JUDGE,
}
_LLAVA_CLOSED = _PAPER_CLOSED | {
    "question": "{question}\n{options}\n{reply_format}",
    "reply_format": "Give only the right option's exact text.",
}
_LLAVA_OPEN = _PAPER_OPEN | {"question": "{question} Reply in a few words. ASSISTANT: Answer:"}  # its reply is begun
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
        closed = not self.open_ended
        file = find_split(source, split, closed)
        if not (entries := read_json(file.path, list)):
            raise EgoqaError(f"{file.path}: the file holds no questions")
        rows = parse_rows(entries, file.path, source.problems, choices=closed)
        if closed and rows and all(row.choices is None for row in rows):
            raise NoSplit(
                f"{file.path}: its rows have no options. Only GroundVQA's train and test_close files and ReKV's "
                "test_mc.json have them; this file suits qaego4d-open"
            )
        if file.subset and not closed:
            source.remarks.append(f"{file.path.name} holds only the multiple-choice part of the {split} split.")
        if source.clean:
            rows = cleaned_split(rows, file, source)
        source.remarks.extend(f"{file.path.name}: {remark}" for remark in oddities(rows))
        clip_at = cache(Ego4DClips(source, file).path)  # many questions share a clip
        return [as_sample(row, closed, clip_at(row.video_id, row.video_path), file.path) for row in rows]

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
    paper = dict.fromkeys(_USES, Protocol(_PAPER_CLOSED)) | {"video_llava": Protocol(_LLAVA_CLOSED)}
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
    paper = dict.fromkeys(_USES, Protocol(_PAPER_OPEN)) | {"video_llava": Protocol(_LLAVA_OPEN)}
    templates: ClassVar[Mapping[str, str]] = {
        "system": _SYSTEM,
        "question": "{question}\nAnswer with one short phrase.",
        "answer": "{text}",
        "feedback_right": 'Yes, the reference answer is "{right}". In one or two sentences, say which visual evidence '
        "decided it.",
        # A paraphrase can be right, so the teacher does not call it a mistake.
        "feedback_wrong": OPEN_TEMPLATES["feedback_wrong"],
        "feedback_none": OPEN_TEMPLATES["feedback_none"],
    }
