"""Each question with its wording, its frames and every run's result, as the page's data."""

from collections.abc import Sequence

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Image, Part
from egoqa.harness.core.sample import Sample
from egoqa.harness.prompting.frames import FramePlan
from egoqa.harness.report.comparison_pairs import same_answer
from egoqa.harness.report.comparison_questions import choices
from egoqa.harness.report.page.figures import present
from egoqa.harness.report.page.prompts import Prompts, seconds_text
from egoqa.harness.report.page.results import Results
from egoqa.harness.runs.record import Run

_FRAMES_OF_UNASKED_VIDEO = 8


def question_rows(
    runs: Sequence[Run], measure: str | None, dialogues: Sequence[dict[str, int]], prompts: Prompts
) -> list[Json]:
    """`runs` have the same questions. `dialogues` has, for each run and question, the number of its dialogue."""
    columns = [Results(run, position, measure, prompts).rows() for position, run in enumerate(runs)]
    chosen, labels = [choices(run) for run in runs], {record.id: record for record in runs[0].records}
    rows = []
    for samples, results in zip(zip(*(r.samples for r in runs), strict=True), zip(*columns, strict=True), strict=True):
        sample, like = samples[0], labels[samples[0].id]
        wording = _wording(sample)
        for theirs, result, numbers in zip(samples, results, dialogues, strict=True):
            own = _wording(theirs)
            result |= present({"own": None if own == wording else own, "dialogue": numbers.get(sample.id)})
        first, *others = (by_id[sample.id] for by_id in chosen)
        row = {"id": sample.id, **wording, "domain": like.domain, "type": like.type or "none", "video": like.video}
        row["disagree"] = any(text != first and not same_answer(text, first, not sample.options) for text in others)
        if sample.clip and sample.clip.interval and not any("timeline" in result for result in results):
            row["evidence"] = f"the file shows the answer from {seconds_text(*sample.clip.interval)}"
        if not any("strip" in result for result in results):
            row["strip"] = _unasked(samples, prompts)
        rows.append(present(row | {"results": results}))
    return rows


def _wording(sample: Sample) -> Json:
    references = {"references": list(sample.references), "detail": sample.detail}
    return present({"question": sample.question, "options": sample.options, **references})


def _unasked(samples: Sequence[Sample], prompts: Prompts) -> int | None:
    """The dataset's frames, where no run says what its model saw."""
    for sample in samples:
        parts: list[Part] = [Image(frame.digest) for frame in sample.frames if frame.digest]
        if sample.clip and sample.clip.digest:
            parts.append(FramePlan().video(sample.clip, _FRAMES_OF_UNASKED_VIDEO))
        if parts:
            return prompts.strip(parts, sample)
    return None
