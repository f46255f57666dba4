"""EgoSchema: five-option questions about three-minute clips from Ego4D."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.files import read_json, write_text
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.task import Source, Task
from egoqa.harness.runs.record import Run
from egoqa.tasks.submissions import filler_letter, require_submittable, require_whole
from egoqa.tasks.table.clips import Clips
from egoqa.tasks.table.layout import Columns, TableLayout, find_file
from egoqa.tasks.table.published import EGO4D_FOLDERS, benchmark_file, cut_from, note_size
from egoqa.tasks.table.rows import read_questions, read_samples

SIZES = {"subset": 500, "full": 5031}
_FILES = {"subset": ("questions.json", "subset_anno.json", "EgoSchema.csv"), "full": ("questions.json",)}
_ANSWERS, _SOURCES = "subset_answers.json", "uid_to_ego4d.json"
_LETTERS = "ABCDE"
_NO_ANSWER = -1

# The official file, to which LLoVi adds `truth`.
_OFFICIAL = TableLayout(
    Columns(id="q_uid", clip="q_uid", options=tuple(f"option {n}" for n in range(5)), answer="truth"), answers="from-0"
)
_IG_VLM = TableLayout(
    Columns(id="video_name", clip="video_name", options=tuple(f"a{n}" for n in range(5))), answers="text"
)


class _SourceSpan(Struct):
    video_uid: str
    starting_sec: float
    ending_sec: float


class EgoSchema(Task):
    name = "egoschema"
    summary = "EgoSchema: five options, three-minute clips; 500 of 5,031 answers are public"
    splits = tuple(SIZES)
    option_numbers = "from-0"
    rough_times = True
    submission_name = "submission.json"
    defaults: ClassVar[Json] = {"max_frames": 32}
    templates: ClassVar[Mapping[str, str]] = {
        "system": "You answer questions about a three-minute first-person video. The questions and options call the "
        'person who wears the camera "C" or "c". {reply_format}',
    }
    how_to_obtain = (
        f"questions.json, {_ANSWERS}, {_SOURCES} and the way to the videos are at github.com/egoschema/EgoSchema. Put "
        "the clips in videos/ beside the files. `--video none` needs no clips."
    )

    def load(self, source: Source, split: str) -> list[Sample]:
        path = benchmark_file(source.data, _FILES[split], self.how_to_obtain)
        table = read_questions(path, Columns())
        clips = Clips([path.parent], EGO4D_FOLDERS)
        samples = read_samples(table, _IG_VLM if "a0" in table.columns else _OFFICIAL, clips, source, open_ended=False)

        answers = read_json(file, dict[str, int]) if (file := find_file(path.parent, [_ANSWERS])) else {}
        samples = [_answered(sample, answers.get(sample.id), source) for sample in samples]
        cuts = read_json(file, dict[str, _SourceSpan]) if (file := find_file(path.parent, [_SOURCES])) else {}
        if cuts:
            samples = [
                cut_from(s, clips, cut.video_uid, (cut.starting_sec, cut.ending_sec)) if (cut := cuts.get(s.id)) else s
                for s in samples
            ]
        else:
            source.remarks.append(f"Without {_SOURCES}, intervals treat clips of one source video as independent.")
        if split == "subset":
            everything = {sample.id for sample in samples} | cuts.keys()
            if not (samples := [sample for sample in samples if sample.answer]) and not source.problems:
                raise EgoqaError(f"{path.parent}: found no {_ANSWERS}, which says which questions make the subset")
            # So that predictions for all the questions can be scored on these.
            source.dropped += sorted(everything - {sample.id for sample in samples})
        note_size(source, path, samples, SIZES[split])
        return samples

    def submit(self, run: Run, template: Path | None, out: Path, allow_missing: bool, filler: str | None) -> list[str]:
        """JSON for the authors' server, or CSV for Kaggle. Both take each option's number, from 0."""
        require_submittable(run, self.name, ("full", "subset"), out, (".json", ".csv"))
        require_whole(run, SIZES["full"], allow_missing)
        if template:
            raise EgoqaError("EgoSchema's submission needs no --template")
        letter = filler_letter(filler, _LETTERS)
        numbers = {each: number for number, each in enumerate(_LETTERS)}
        chosen = {record.id: numbers.get(record.prediction or letter, _NO_ANSWER) for record in run.records}
        if out.suffix.lower() == ".json":
            write_text(out, json.dumps(chosen, indent=1) + "\n")
        elif odd := [name for name in chosen if not re.fullmatch(r"\w[\w-]*", name)]:  # could be a formula
            raise EgoqaError(f"{odd[0]!r} is not one of EgoSchema's ids")
        else:
            write_text(out, "q_uid,answer\n" + "".join(f"{name},{number}\n" for name, number in chosen.items()))
        return [record.id for record in run.records if not record.prediction]


def _answered(sample: Sample, number: int | None, source: Source) -> Sample:
    if number is None:
        return sample
    letter = dict(enumerate(sample.letters)).get(number)
    if letter is None or sample.answer not in (None, letter):
        fault = "is not an option's number" if letter is None else f"differs from this file's {sample.answer}"
        source.problems.append(f"{sample.origin}: question {sample.id}: the answer {number} in {_ANSWERS} {fault}")
    return replace(sample, answer=letter)
