"""Making a plan's missing calls, and saving the run as it grows."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from egoqa.errors import EgoqaError, Stopped
from egoqa.harness.core.chat import Phase
from egoqa.harness.core.plural import counted
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.engine.answering import Plan
from egoqa.harness.engine.dry_run import (
    DryRun,
    check_requests,
    clear_for_spending,
    dry_run,
    refuse_offline_misses,
    stand_ins,
)
from egoqa.harness.engine.models_in_use import ModelsInUse
from egoqa.harness.engine.provenance import module_digests
from egoqa.harness.media.inventory import frameless
from egoqa.harness.models.base import Failure, Job, Result
from egoqa.harness.models.cached import CachedModel
from egoqa.harness.models.ledger import Ledger, StandIn, failing
from egoqa.harness.runs.reading import is_run, read_run
from egoqa.harness.runs.record import Call, Imprint, ModelRef, Record, Run, Spent
from egoqa.harness.runs.writing import RunWriter, writing


class Interrupted(Stopped):
    """Carries the run as far as it got."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


class _Progress:
    """Counts model calls. A dry run has to guess the replies, so its total is corrected before each round."""

    def __init__(self, watcher: Watcher, dry: DryRun, recount: Callable[[], DryRun]) -> None:
        self.left = {call.label for call in dry.new_calls}
        self._watcher, self._recount, self._phase, self._done, self._total = watcher, recount, Phase.ANSWERS, 0, 0

    def expect(self, jobs: list[Job], anew: bool) -> None:
        """`anew` where other work has used the watcher since the last round."""
        if anew and self._phase is Phase.CLASSIFICATION:  # only the types tell which dialogues are needed
            self.left = {call.label for call in self._recount().new_calls if call.phase is not self._phase}
        self._phase = jobs[0].phase
        self.left -= {job.label for job in jobs}
        if not self._phase.is_model_call:
            self._total = 0
            self._watcher.begin("Text metrics", len(jobs))
        elif (total := self._done + len(jobs) + len(self.left)) != self._total or anew:
            self._total = total
            self._watcher.begin("Calls", total)
            self._watcher.advance(self._done)

    def advance(self, steps: int) -> None:
        self._done += steps * self._phase.is_model_call
        self._watcher.advance(steps, self._phase.title())


@dataclass
class Execution:
    plan: Plan
    dry: DryRun
    models: ModelsInUse
    saved: Run | None  # what `out` held before
    out: Path | None
    _stop: Stopped | None = None  # that came while the answers were graded

    def run(self) -> Run:
        self._check()
        saved, out = self.saved, self.out
        settled = saved and saved.header.finished and not saved.edited and not self.dry.misses
        if saved and settled and _same(run := self._final(self.dry.run), saved):
            return run
        with writing(out, self.plan.header.fingerprint) if out else nullcontext() as writer:
            # The folder was read before it was locked.
            if out and is_run(out) and not (saved and _same(read_run(out), saved)):
                raise EgoqaError(f"{out}: another process has written this run meanwhile; run the command again")
            # A complete run stays whole until its new grades are all there. The cache keeps them meanwhile.
            only_grades = saved and saved.complete and all(job.phase.is_grading for _, job in self.dry.misses)
            calling = self.dry.misses and not self.models.settings.offline
            try:
                run = self._make_calls(None if only_grades else writer) if calling else self.dry.run
            except Stopped as stop:
                if not writer:
                    raise
                raise Interrupted(str(stop), self._save(writer, self._priced(read_run(writer.folder)))) from None
            if not self._stop:
                return self._save(writer, self._final(self._noting_changes(run)))
            so_far = self._priced(saved) if saved and only_grades else self._save(writer, self._final(run))
            raise Interrupted(str(self._stop), so_far)

    def _check(self) -> None:
        misses = [(model, job) for model, job in self.dry.misses if job.phase.is_model_call]
        if self.models.settings.offline:
            refuse_offline_misses(misses)
        for model in self.models.distinct if self.models.online else ():
            self._check_weights(model)
        estimates = [call.response for call in self.dry.new_calls]
        clear_for_spending(misses, estimates, self.plan, self.dry.prices, self.models.spending)
        to_call = [model.identity for model in {model for model, _ in self.dry.misses}]
        for model in self.models.named:
            if model.identity not in to_call:
                model.remember()
            elif model.changed:
                self.models.watcher.note(
                    f"The weights or code behind {model.name} have changed since its last run, "
                    "so its cached replies will not be used."
                )

    def _check_weights(self, model: CachedModel) -> None:
        knew, note = bool(model.weights.known), self.models.watcher.note
        if model.confirmed and not model.weights.confirm():
            note(f"{model.name} does not answer now, so the replies of its last known weights are used.")
        elif model.weights.unchecked:
            note(f"{model.name} answers none of the prompts that check its weights, so new ones would not be noticed.")
        calls = (call for call in self.dry.run.calls.values() if not isinstance(call.response, StandIn))
        if model.weights.known and not knew and any(call.model == model.name for call in calls):
            model.weights.save()
            note(f"The cached replies of {model.name} are taken to be from the weights that its server has now.")

    def _make_calls(self, writer: RunWriter | None) -> Run:
        plan, watcher, prices = self.plan, self.models.watcher, self.dry.prices
        foreseen = {job.label for _, job in self.dry.misses}
        unusable: dict[str, EgoqaError] = {}  # by name, so that a judge that cannot be loaded is tried once
        progress = _Progress(watcher, self.dry, lambda: dry_run(plan, self.models, self.saved))

        def keep(call: Call) -> None:
            progress.left.discard(call.label)  # a reply may lead to a call that is cached after all
            if writer:
                writer.add_call(call)

        def fill(reference: ModelRef, jobs: list[Job]) -> Iterator[list[Result]]:
            if (cause := self._stop or unusable.get(reference.name)) or not (model := self.models.find(reference)):
                yield from failing(jobs, str(cause or f"{reference.name} was not asked for in this command"))
                return
            odd = {job.key: why for job in jobs for part in job.request.media() if (why := frameless(part))}
            yield [(job, Failure(odd[job.key])) for job in jobs if job.key in odd]
            if not (jobs := [job for job in jobs if job.key not in odd]):
                return
            ended: set[str] = set()
            try:
                if unforeseen := [job for job in jobs if job.label not in foreseen and job.phase.is_model_call]:
                    self._clear_unforeseen(model, unforeseen)
                progress.expect(jobs, anew=bool(unforeseen))
                self.models.make_room_for(model)
                # Held until the end, so that an error further up still stops the back end's workers.
                batches = stack.enter_context(closing(model.complete(jobs, self.models.spending, prices, watcher.note)))
                for results in batches:
                    ended.update(job.key for job, _ in results)
                    yield results
                    progress.advance(len(results))
            except EgoqaError as error:
                # The answers are worth keeping without their grades.
                if not jobs[0].phase.is_grading:
                    raise
                if isinstance(error, Stopped):
                    self._stop = error
                else:
                    unusable[reference.name] = error
                    state = "cannot be used" if jobs[0].phase.is_model_call else "is not measured"
                    watcher.note(f"{reference.name} {state}: {error}")
                yield from failing([job for job in jobs if job.key not in ended], str(error))

        if writer:
            header = replace(plan.header, prices=prices.to_json(), imprints=self._imprints(), finished=False)
            so_far = self.saved or Run(header, plan.samples)
            writer.save(replace(so_far, header=header, samples=plan.samples, support=plan.support))
        with ExitStack() as stack:
            stack.callback(watcher.end)
            ledger = Ledger(self.models.lookup(self.saved), fill, keep)
            return plan.carry_out(ledger, writer.add_record) if writer else plan.carry_out(ledger)

    def _clear_unforeseen(self, model: CachedModel, jobs: list[Job]) -> None:
        check_requests(model, jobs)
        model.provider.check_sizes(jobs)
        estimates = stand_ins(model, jobs, self.dry.prices)
        clear_for_spending([(model, job) for job in jobs], estimates, self.plan, self.dry.prices, self.models.spending)

    def _noting_changes(self, run: Run) -> Run:
        """Where today's code makes other records of the saved replies, say so, and record whose code that is."""
        pairs = zip(self.saved.records, run.records, strict=True) if self.saved else ()
        if not (changed := [new.id for old, new in pairs if _is_read_differently(old, new)]):
            return run
        self.models.watcher.note(
            f"Reading the replies again changed {counted(len(changed), 'record')}, first question {changed[0]}."
        )
        plugins = run.header.plugins
        return replace(run, header=replace(run.header, plugins=plugins | module_digests(plugins)), as_saved=self.saved)

    def _final(self, run: Run) -> Run:
        finished = all(record.was_asked for record in run.records)
        header = replace(run.header, finished=finished, imprints=self._imprints())
        return self._priced(replace(run, header=header, folder=self.out, edited=()))

    def _imprints(self) -> dict[str, list[Imprint]]:
        """A saved run gains only those of the models that answer now."""
        models = {model for model, _ in self.dry.misses} if self.saved else self.models.distinct
        found = {model.weights.name: model.weights.known for model in models if model.weights.known}
        return dict(sorted((found | (self.saved.header.imprints if self.saved else {})).items()))

    def _priced(self, run: Run) -> Run:
        prices = self.dry.prices
        usd = prices.total((call.model, call.response) for call in run.calls.values() if call.phase.is_model_call)
        new_usd = prices.total((row.model, row.response) for row in self.models.billed)
        calls = sum(row.is_reply for row in self.models.billed)
        spent = Spent(calls, new_usd if calls or usd is not None else None)
        return replace(run, header=replace(run.header, prices=prices.to_json()), spent=spent)

    def _save(self, writer: RunWriter | None, run: Run) -> Run:
        saved = self.saved
        # A mistyped judge, say, must not spoil a complete run.
        sound = saved and saved.complete and not saved.edited
        if writer and saved and sound and not run.complete and run.calls.keys() <= saved.calls.keys():
            self.models.watcher.note(f"Nothing was added, so {writer.folder} stays as it was.")
            writer.save(saved)
        elif writer:
            writer.save(run)
        return run


def _is_read_differently(old: Record, new: Record) -> bool:
    """Not counting what a new reply, a new reference or a reader changed."""
    if "error" in (old.status, new.status) or old.reply != new.reply or any(trial.readings for trial in new.trials):
        return False
    marked_differently = old.answer == new.answer and (old.correct, old.credit) != (new.correct, new.credit)
    return marked_differently or (old.prediction, old.status) != (new.prediction, new.status)


def _same(run: Run, saved: Run) -> bool:
    """Whether the two would be saved alike. This is quicker than spelling the files out to find that."""

    def content(one: Run) -> tuple[object, ...]:
        questions = [(s.references, s.detail, s.alias, s.media_digests) for s in one.samples]
        return one.header, one.records, one.dialogues, one.calls.keys(), questions

    return content(run) == content(saved)
