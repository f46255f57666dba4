"""Scoring a run again from its saved replies, whatever today's prompts are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from egoqa.errors import EgoqaError
from egoqa.harness.core.sample import Clip, Sample
from egoqa.harness.core.settings import Settings
from egoqa.harness.core.task import Task
from egoqa.harness.engine.plan import OnRecord, Plan
from egoqa.harness.engine.planning import make_prompter
from egoqa.harness.models.ledger import Ledger
from egoqa.harness.runs.record import Record, Run, in_order
from egoqa.harness.scoring.grading import grade
from egoqa.harness.scoring.records import Attempt, predicted, scored

_ANSWER_FIELDS = ("answer", "other_answers", "detail", "alias")


@dataclass(frozen=True)
class RescorePlan(Plan):
    """To read a run's replies again, and grade them."""

    saved: Run

    @classmethod
    def of(cls, task: Task, run: Run) -> "RescorePlan":
        header = run.header
        prompts = make_prompter(task, Settings.parse(header.settings), header.templates, header.models)
        return cls(header, run.samples, run.support, prompts, run)

    def carry_out(self, ledger: Ledger, on_record: OnRecord = lambda record: None) -> Run:
        samples = {sample.id: sample for sample in self.samples}
        records = [self._reread(record, samples[record.id]) for record in self.saved.records]
        run = grade(
            replace(self.saved, header=self.header, samples=self.samples, records=records), self.prompts, ledger
        )
        kept = [call for call in run.calls.values() if not call.phase.is_grading]
        return replace(run, calls=in_order([*kept, *ledger.calls.values()]))

    def _reread(self, record: Record, sample: Sample) -> Record:
        task, calls = self.prompts.task, self.saved.calls
        if not record.trials:  # a failed call, or a row of a predictions file
            return predicted(record, sample, record.prediction, record.status, task)
        if self.header.predictions_from:  # a row that only a reader could read
            return predicted(replace(record, trials=(), error=None), sample, None, "unparsed")
        if any(trial.call and trial.call not in calls for trial in record.trials):
            raise EgoqaError(f"{self.saved.folder}: the record of question {record.id} does not match its call")
        attempts = [Attempt(t.order, calls[t.call] if t.call else t.shown, t.confidence) for t in record.trials]
        return scored(record, sample, attempts, task)


def with_answers(samples: Sequence[Sample], current: Sequence[Sample], origin: object) -> list[Sample]:
    """The run's samples with the answers of `current`, which must hold the same questions."""
    by_id = {sample.id: sample for sample in current}
    updated = []
    for sample in samples:
        found = by_id.get(sample.id)
        if found is None or (found.question, found.options) != (sample.question, sample.options):
            raise EgoqaError(f"{origin}: question {sample.id} of the run is {'different' if found else 'missing'} here")
        if not sample.has_span_of(found):
            raise EgoqaError(f"{origin}: question {sample.id} of the run is about another part of its clip here")
        if found.answer is not None:
            sample = replace(sample, **{name: getattr(found, name) for name in _ANSWER_FIELDS})
        updated.append(sample)
    return updated


def with_clips(samples: Sequence[Sample], current: Sequence[Sample]) -> list[Sample]:
    """The run's samples with the paths and digests of `current`, which must be the videos that the run saw."""
    clips = {sample.id: sample.clip for sample in current}
    for sample in samples:
        if sample.clip and (clip := clips[sample.id]) and sample.clip.digest not in ("", clip.digest):
            raise EgoqaError(f"{clip.path}: not the video that the run used for question {sample.id}")
    return [replace(sample, clip=_as_it_was(clips[sample.id], sample.clip)) for sample in samples]


def _as_it_was(clip: Clip | None, saved: Clip | None) -> Clip | None:
    """A clip that a saved run has shown keeps its facts, or its lack of them, and so its prompts."""
    return clip._replace(facts=saved.facts) if clip and saved and saved.digest else clip


def keeping(samples: Sequence[Sample], saved: Run) -> list[Sample]:
    """The samples as read now, with what was added to their saved run later: answers, and videos for its judges."""
    with_saved_answers = with_answers(samples, saved.samples, saved.folder)
    kept = []
    for now, answered, earlier in zip(samples, with_saved_answers, saved.samples, strict=True):
        sample = answered if now.answer is None else now
        clip = _as_it_was(now.clip, earlier.clip) if now.clip and now.clip.digest else earlier.clip
        kept.append(replace(sample, clip=clip))
    return kept
