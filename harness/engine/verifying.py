"""Checking that a saved run's records follow from its replies, and that its references are the right ones."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from egoqa.cache.database import database_in
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError
from egoqa.harness.core.sample import Sample, listed_questions
from egoqa.harness.core.settings import Settings
from egoqa.harness.core.task import Source, Task
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.data.splits import load_split, select, source_for_run
from egoqa.harness.engine.provenance import is_of_another_egoqa
from egoqa.harness.engine.rereading import reread
from egoqa.harness.engine.rescoring import with_answers
from egoqa.harness.engine.seeds import plugin_methods
from egoqa.harness.media.inventory import hash_media
from egoqa.harness.runs import layout
from egoqa.harness.runs.record import Header, Run


class _UnknownTask(Task):
    """Stands for a user's task whose code is not imported."""

    def load(self, source: Source, split: str) -> list[Sample]:
        return []


def read_today(run: Run, task: Task | None) -> Run:
    """The run by today's rules. Raises if its records were edited. `task` is None if it cannot be imported."""
    advice = f"`egoqa score {run.folder}` makes the records again from the saved replies"
    require_first_references(run)
    if run.edited:
        raise EgoqaError(f"{run.folder}/{run.edited[0]}: was edited after the run was saved; {advice}")
    read = reread(run, task or _UnknownTask(), with_verdicts=bool(task))  # only the task knows its pass mark
    if not task and run.header.checksums:  # it may have a parser of its own
        advice = f"To read them by today's rules, give --trust {run.header.settings['task']}."
        return _remarking(run, f"Its replies are read as they were saved. {advice}") if read.run.as_saved else run
    if read.faults:
        cause = "they were edited, or the task's own parser or scorer has changed"
        raise EgoqaError(
            f"{run.folder}: its records do not follow from its replies ({read.faults[0]}): {cause}; {advice}"
        )
    decided = any(not trial.call for record in run.records for trial in record.trials)
    if decided and plugin_methods(run.header.settings) and is_of_another_egoqa(run.header):
        return _remarking(read.run, "The answers that its method decided stay as they were saved, by an earlier egoqa.")
    return read.run


def _remarking(run: Run, remark: str) -> Run:
    return replace(run, header=replace(run.header, remarks=[*run.header.remarks, remark]))


def require_first_references(run: Run) -> None:
    if layout.SAMPLES in run.edited:
        raise EgoqaError(
            f"{run.folder}/{layout.SAMPLES}: was edited after the run was saved. Restore the file, or take the "
            "answers from the dataset again with `egoqa score RUN --data DIR --update-answers`"
        )


def disagreeing(run: Run, current: Sequence[Sample], origin: object) -> list[Sample]:
    """The run's questions that have another reference in `current`. Raises if the questions themselves differ."""
    pairs = zip(run.samples, with_answers(run.samples, current, origin), strict=True)
    return [
        old for old, new in pairs if old.references and (old.references, old.detail) != (new.references, new.detail)
    ]


def require_same_references(run: Run, current: Sequence[Sample], origin: object) -> None:
    if changed := disagreeing(run, current, origin):
        raise EgoqaError(
            f"{origin} has other reference answers than {run.folder or 'the run'} for {listed_questions(changed)}. "
            "To replace the run's, use `egoqa score RUN --data DIR --update-answers`"
        )


def noting_new_references(header: Header, saved: Run, current: Sequence[Sample], origin: object, asked: bool) -> Header:
    """The header with the references that `current` replaces, which it may do only if the user `asked` for that."""
    if not asked:
        require_first_references(saved)
        require_same_references(saved, current, origin)
    if layout.SAMPLES in saved.edited and (unchecked := _answered_only_in(saved, current)):
        lacking = f"{origin} has no answers for {listed_questions(unchecked)}"
        raise EgoqaError(f"{saved.folder}/{layout.SAMPLES}: was edited, and {lacking}. Restore the file")
    first, now = dict(saved.header.replaced_answers), {sample.id: list(sample.references) for sample in current}
    for sample in disagreeing(saved, current, origin):
        if first.get(sample.id) == now[sample.id] != list(sample.references):
            del first[sample.id]  # it is back at its first references
        else:
            first.setdefault(sample.id, list(sample.references))
    return replace(header, replaced_answers=first)


def dataset_differences(run: Run, task: Task, given: Settings, watcher: Watcher) -> list[str]:
    """Where the run's questions, footage or references are not those of the dataset that `given` names."""
    recorded = Settings.parse(run.header.settings)
    source = source_for_run(task, given, run.header.settings)
    official = select(task, load_split(task, source, recorded.split or ""), recorded)
    asked, found = {sample.id for sample in run.samples}, []
    if absent := [sample for sample in official if sample.id not in asked]:
        found.append(f"the run lacks {listed_questions(absent)} of {source.data}")
    if other := _with_other_footage(run, official, watcher):
        return [*found, f"{source.data} has another clip, or another part of it, for {listed_questions(other)}"]
    if changed := disagreeing(run, official, source.data):
        found.append(f"{source.data} has other reference answers for {listed_questions(changed)}")
    if unchecked := _answered_only_in(run, official):
        found.append(f"{source.data} has no answers with which to check {listed_questions(unchecked)}")
    labelled = {sample.id for sample in official if sample.references}
    if unscored := [sample for sample in run.samples if not sample.references and sample.id in labelled]:
        found.append(f"the run has no answers for {listed_questions(unscored)}; `egoqa score RUN --data DIR` adds them")
    return found


def _with_other_footage(run: Run, current: Sequence[Sample], watcher: Watcher) -> list[Sample]:
    """Files that are absent count by their names, and the others by their content too."""
    seen = {sample.id for sample in run.samples if sample.media_digests}
    # A replay makes no cache, but one that is there saves reading the files again.
    with Store() if database_in(None).exists() else nullcontext() as store:
        hashed, _ = hash_media([sample for sample in current if sample.id in seen], store, watcher)
    today = {sample.id: sample for sample in (*current, *hashed)}
    return [sample for sample in run.samples if sample.id in today and not today[sample.id].shows_the_same_as(sample)]


def _answered_only_in(run: Run, current: Sequence[Sample]) -> list[Sample]:
    labelled = {sample.id for sample in current if sample.references}
    return [sample for sample in run.samples if sample.references and sample.id not in labelled]
