"""EgoCross: first-person questions from surgery, industry, extreme sports and animals."""

import json
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.files import read_json, replacing
from egoqa.harness.core.origin import Origin
from egoqa.harness.core.sample import Sample, id_text, listed_ids
from egoqa.harness.core.task import Protocol, Source, Task
from egoqa.harness.runs.record import Run
from egoqa.tasks.egocross import questions, taxonomy
from egoqa.tasks.submissions import filler_letter, require_submittable

_FOOTAGE = {
    "surgery": "surgery, filmed through a laparoscope or from the surgeon's head",
    "industry": "industrial work, such as repairing electrical boards at a bench",
    "xsports": "extreme sports, filmed from the athlete's point of view",
    "animal": "animals, filmed by a camera that the animal wears",
}

_CLOSED = {
    f"system.{domain}": f"You are an expert in first-person footage of {footage}. You are shown frames of a video "
    "in order, and a question about them. {reply_format}"
    for domain, footage in _FOOTAGE.items()
}

_OPEN = _CLOSED | {
    "reply_format": "Answer with a short phrase and nothing else.",
    "answer": "{text}",
    "feedback_wrong": 'You answered "{given}", and the reference answer is "{right}". In two or three sentences, say '
    "which evidence supports the reference and where your answer differs from it.",
    "feedback_none": 'Your reply gave no answer. The reference answer is "{right}". Say which evidence supports it.',
    "judge": "Mark how well the prediction matches the reference answer, from 0 (wrong or unrelated) to 5 (the same "
    "meaning). Give 4 or more only if the prediction is correct. Numbers, times and directions must match; wording "
    'need not.\n\n{case}\n\nReply with one JSON object and nothing else: {{"score": an integer from 0 to 5}}',
}

# The structure of Murakawa and Tamaki's scripts (arXiv 2605.27885), in our own words.
_SUPPORT_FILE_FORM = {"example": "{question}\n{options}", "example_option": "{letter}. {text}", "answer": "{letter}"}
_PAPER = _SUPPORT_FILE_FORM | {
    "question": "{question}\n{options}\nGive one letter as your answer.",
    "system_building": "",
    "opening": "We start with some practice questions of the type {type}, from the {domain} domain.",
    "opening_reply": "Agreed. I will learn from each of them.",
    **{
        f"system_dialogue.{domain}": f"You are an expert in first-person footage of {footage}. First comes a warm-up: "
        "practice questions of the type {type}, each with a verdict and a reflection to learn from. The real question "
        'follows the words "Warm-up complete". {reply_format}'
        for domain, footage in _FOOTAGE.items()
    },
}
_QWEN_FRAMES: Json = {"max_pixels": 128_000, "min_pixels": 50_176, "pixel_grid": 28}
_EXAMPLES: Json = {"dialogue_frames": 0, "icl_timestamps": "no"}

_PROTOCOLS = {
    "local": Protocol(
        _PAPER | {"reply_format": "Settle on one option, and end with `Final Answer: X`, where X is its letter."},
        # The paper does not give the 16 support frames. They give its 7.4 M tokens for ICL; all give 9.4 M.
        _QWEN_FRAMES | _EXAMPLES | {
            "support_frames": 16, "temperature": 0.0, "max_tokens": 32, "dialogue_answer_tokens": 256,
            "reflection_tokens": 512, "follow_up_tokens": 10,
        },
    ),
    "hosted": Protocol(
        _PAPER | {"reply_format": "Reply with the line `Final Answer: X` and no explanation. X is an option's letter."},
        _EXAMPLES | {"support_frames": 5, "temperature": 0.0, "dialogue_temperature": 1.0, "thinking": None},
    ),
    "training": Protocol({"system": "", "option": "{letter}. {text}", "answer": "{letter}"}, {"max_pixels": 128_000}),
}  # fmt: skip


class EgoCross(Task):
    name = "egocross"
    summary = "Multiple-choice questions on surgery, industry, extreme sports and animals"
    temporal_types = taxonomy.TEMPORAL_TYPES
    question_types = taxonomy.TYPES_BY_DOMAIN
    categories = taxonomy.CATEGORIES
    templates = _CLOSED
    paper = _PROTOCOLS
    recipe: ClassVar[Json] = {  # of Murakawa and Tamaki, arXiv 2605.27885
        "tune": "lora", "rank": 64, "alpha": 128, "dropout": 0.05, "layers": "language", "learning_rate": 1e-5,
        "schedule": "cosine", "warmup_steps": 0, "epochs": 6, "effective_batch": 1, "partner": "egocross-open",
    }  # fmt: skip
    how_to_obtain = "`egoqa data download egocross` fetches the dataset."
    origin = Origin(
        hub="myuniverse/EgoCross",
        questions=("egocross_testbed/egocross_testbed_*.json", "EgoCross_support_set/train*.json"),
        media=("*",),
        terms="those that you accept on its page. The authors ask that the test set never be trained on.",
    )

    def load(self, source: Source, split: str) -> list[Sample]:
        if split == self.support_split:
            return questions.read_support(source)
        return questions.read_test(source, self.open_ended)

    def type_from_wording(self, question: str) -> str | None:
        return taxonomy.type_from_wording(question)

    def submit(self, run: Run, template: Path | None, out: Path, allow_missing: bool, filler: str | None) -> list[str]:
        """The Codabench leaderboard's zip, row for row as its template."""
        if not template:
            raise EgoqaError("EgoCross needs --template, the leaderboard's submission_template.json")
        require_submittable(run, EgoCross.name, ("test",), out, (".zip",))
        filler = filler_letter(filler, "ABCD")
        rows = read_json(template, list)
        for number, row in enumerate(rows, 1):
            if not isinstance(row, dict) or not {"id", "question_id", "dataset"} <= row.keys():
                raise EgoqaError(f"{template}: row {number} needs id, question_id and dataset; is this the template?")
        ids = [id_text(row["id"]) for row in rows]
        records = {record.id: record for record in run.records}
        if repeated := [name for name, count in Counter(ids).items() if count > 1]:
            raise EgoqaError(f"{template}: id {repeated[0]} is repeated")
        domains = {name: taxonomy.DOMAINS.get(str(row["dataset"])) for name, row in zip(ids, rows, strict=True)}
        if odd := [record.id for record in run.records if domains.get(record.id) != record.domain]:
            raise EgoqaError(
                f"{template}: no row, or one of another dataset, for some ids of the run {listed_ids(odd)}"
            )
        missing = [name for name in ids if name not in records or records[name].status == "error"]
        if missing and not allow_missing:
            raise EgoqaError(
                f"{len(missing)} of {len(ids)} questions are missing or failed {listed_ids(missing)}. "
                "Finish the run, or pass --allow-missing to leave them blank"
            )
        answers = {name: records[name].prediction if name in records else None for name in ids}
        filled = [row | {"answer": answers[name] or filler} for name, row in zip(ids, rows, strict=True)]
        if odd := [name for name, answer in answers.items() if answer not in (None, "A", "B", "C", "D")]:
            raise EgoqaError(f"some predictions are not letters from A to D {listed_ids(odd)}")
        with replacing(out) as scratch, zipfile.ZipFile(scratch, "w") as archive:
            # ZipInfo's fixed date makes the same run give the same bytes.
            member = zipfile.ZipInfo("predictions.json")
            member.external_attr = 0o644 << 16
            archive.writestr(member, json.dumps(filled, indent=2), zipfile.ZIP_DEFLATED)
        return [name for name in ids if not answers[name]]


class EgoCrossOpen(EgoCross):
    name = "egocross-open"
    summary = "The same questions without options, graded by a text-only judge"
    open_ended = True
    pass_mark = 4
    templates = _OPEN
    paper: ClassVar[dict[str, Protocol]] = {}
    recipe: ClassVar[Json] = EgoCross.recipe | {"partner": "egocross"}

    def load(self, source: Source, split: str) -> list[Sample]:
        samples = super().load(source, split)
        if split != self.support_split:
            return samples
        texts = [dict(zip(s.letters, s.options, strict=True)).get(s.answer or "") for s in samples]
        return [replace(sample, options=(), answer=text) for sample, text in zip(samples, texts, strict=True)]
