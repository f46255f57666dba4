"""EgoBlind: open questions that blind people ask while their own camera runs."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError, NoSplit
from egoqa.harness.core.files import folder_of, write_text
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.task import Source, Task
from egoqa.harness.runs.record import Run
from egoqa.tasks.submissions import require_submittable, require_whole
from egoqa.tasks.table import OPEN_TEMPLATES
from egoqa.tasks.table.clips import Clips
from egoqa.tasks.table.layout import Columns, TableLayout
from egoqa.tasks.table.published import benchmark_file, note_size
from egoqa.tasks.table.rows import read_questions, read_samples

SIZES = {"test": 2565, "train": 2746}
TYPES = ("information reading", "safety warnings", "navigation", "other resources", "tool use", "social communication")
_TRAIN_TYPES = {
    "local navigation and positioning": "navigation",
    "resource acquisition and others": "other resources",
    "communication and interaction": "social communication",
}
# `start-time/s` is when the question is asked, so it is where the frames end.
_LAYOUT = TableLayout(
    Columns(id="question_id", clip="video_name", answer=tuple(f"answer{n}" for n in range(4)), end="start-time/s")
)
_DOES_NOT_KNOW = re.compile(r"\b(?:don['’]?t|do not) know\b", re.IGNORECASE)


class EgoBlind(Task):
    name = "egoblind"
    summary = "EgoBlind: open questions of blind people, up to the moment of asking; needs a judge"
    splits = tuple(SIZES)
    support_split = "train"
    open_ended = True
    rough_times = True
    submission_name = "submission.jsonl"
    question_types: ClassVar[Mapping[str, Sequence[str]]] = {"all": TYPES}
    defaults: ClassVar[Json] = {"max_frames": 32, "support_size": 4}
    templates: ClassVar[Mapping[str, str]] = OPEN_TEMPLATES | {
        "system": "You assist a blind person, who filmed this video and asks you a question at its end. Answer from "
        "what the video shows, in a way that helps someone who cannot see. If it does not show the answer, say that "
        "you do not know. {reply_format}",
        "reply_format": "Answer in one short sentence.",
        "judge": "A blind person asked this question. Decide whether the prediction means the same as the reference "
        "or as any one of the other right answers. Accept synonyms and paraphrases.\n\n{case}\n\nReply with one JSON "
        'object and nothing else: {{"pred": "yes" or "no", "score": a number from 0 to 5}}',
    }
    how_to_obtain = (
        "test.csv, train.csv and the links to the videos are at github.com/doc-doc/EgoBlind. Put the videos in "
        "videos/ beside the files. `--video none` needs no videos."
    )

    def load(self, source: Source, split: str) -> list[Sample]:
        path = benchmark_file(_place(source, split), [f"{split}.csv"], self.how_to_obtain)
        clips = Clips([path.parent, folder_of(source.data)], (split, f"videos/{split}"))
        samples = read_samples(read_questions(path, _LAYOUT.columns), _LAYOUT, clips, source, open_ended=True)
        for sample in samples:
            if not (sample.clip and sample.clip.span):  # the rest of the video could give the answer away
                source.problems.append(f"{path}: question {sample.id}: it needs a video and its start-time/s")
        note_size(source, path, samples, SIZES[split])
        return list(map(_tidied, samples))

    def submit(self, run: Run, template: Path | None, out: Path, allow_missing: bool, filler: str | None) -> list[str]:
        """The JSON lines that the authors' eval.py reads."""
        require_submittable(run, self.name, ("test",), out, (".jsonl",))
        require_whole(run, SIZES["test"], allow_missing)
        if template or filler:
            raise EgoqaError("EgoBlind's submission takes neither --template nor --filler")
        rows = ({"question_id": record.id, "pred": record.prediction or ""} for record in run.records)
        write_text(out, "".join(json.dumps(row) + "\n" for row in rows))
        return [record.id for record in run.records if not record.prediction]


def _place(source: Source, split: str) -> Path:
    """A file that --data names is the test split, unless it is called train."""
    if split == "train" and source.support:
        return source.support
    if not source.data.is_file() or source.data.name.lower().startswith("train") == (split == "train"):
        return source.data
    if split == "test":
        raise NoSplit(f"{source.data}: this is the train split by its name; add --split train")
    return source.data.parent


def _tidied(sample: Sample) -> Sample:
    """With the test split's name for its type. The first reference, which an example teaches, is one that knows."""
    sample = replace(sample, type=_TRAIN_TYPES.get(sample.type or "", sample.type))
    if not sample.references:
        return sample
    first, *others = sorted(sample.references, key=lambda text: bool(_DOES_NOT_KNOW.search(text)))
    return replace(sample, answer=first, other_answers=tuple(others))
