"""EgoTempo: open questions whose answers need the whole of a clip from Ego4D."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from egoqa.cache.keys import Json
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.task import Source, Task
from egoqa.tasks.table import OPEN_TEMPLATES
from egoqa.tasks.table.clips import Clips
from egoqa.tasks.table.layout import Columns, TableLayout
from egoqa.tasks.table.published import EGO4D_FOLDERS, benchmark_file, cut_from, note_size
from egoqa.tasks.table.rows import read_questions, read_samples

SIZE = 500
TYPES = (
    *("action sequence", "action-specific object", "counting actions", "counting objects", "future action prediction"),
    *("locating object", "object sequence", "object-specific action", "spatial relationship"),
    "temporal event ordering",
)
_FILE = "egotempo_openQA.json"
_LAYOUT = TableLayout(Columns(id="question_id", clip="clip_id", type="question_type"))
_CLIP_ID = re.compile(r"([\w-]+)_(-?\d+(?:\.\d+)?)_(\d+(?:\.\d+)?)")


class EgoTempo(Task):
    name = "egotempo"
    summary = "EgoTempo: 500 open questions on the order, count and place of actions; needs a judge"
    splits = ("test",)
    open_ended = True
    rough_times = True
    question_types: ClassVar[Mapping[str, Sequence[str]]] = {"all": TYPES}
    defaults: ClassVar[Json] = {"max_frames": 32}
    templates: ClassVar[Mapping[str, str]] = OPEN_TEMPLATES | {
        "system": "You answer questions about a first-person video. The actions are those of the person who wears "
        "the camera. Always give your best answer, also when you are unsure. {reply_format}",
        "judge": "Decide whether the prediction answers the question as the reference does. Other words for the "
        "same thing are correct. A different count or order is incorrect, and so is a refusal to answer.\n\n{case}\n\n"
        'Reply with one JSON object and nothing else: {{"pred": "correct" or "incorrect", "score": an integer from 0 '
        "to 5}}",
    }
    how_to_obtain = (
        f"{_FILE} is at github.com/google-research-datasets/egotempo. Sign the Ego4D licence, and put Ego4D's "
        "video_540ss folder, or cut clips in clips/, beside it. `--video none` needs no videos."
    )

    def load(self, source: Source, split: str) -> list[Sample]:
        path = benchmark_file(source.data, [_FILE], self.how_to_obtain)
        clips = Clips([path.parent], EGO4D_FOLDERS)
        samples = []
        for sample in read_samples(read_questions(path, _LAYOUT.columns), _LAYOUT, clips, source, open_ended=True):
            if found := _CLIP_ID.fullmatch(sample.footage):
                samples.append(cut_from(sample, clips, found[1], (float(found[2]), float(found[3]))))
            else:
                source.problems.append(f"{path}: question {sample.id}: its clip_id is not VIDEO_START_END")
        note_size(source, path, samples, SIZE)
        return samples
