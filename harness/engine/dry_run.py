"""Carrying a plan out against the cache alone, to learn which calls are missing and what they would cost."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from egoqa.cache.progress import tracked
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Phase
from egoqa.harness.engine.checks import Miss, check_media, check_requests
from egoqa.harness.engine.models_in_use import ModelsInUse
from egoqa.harness.engine.plan import Plan
from egoqa.harness.models.base import Job, Result
from egoqa.harness.models.cached import CachedModel
from egoqa.harness.models.ledger import Ledger, StandIn, failing
from egoqa.harness.money.prices import PriceBook
from egoqa.harness.runs.record import Call, ModelRef, Run

_LETTER = "Final Answer: A"
_TURN = "The frames show what decides this question, and they rule the other options out. " * 3 + _LETTER


@dataclass(frozen=True)
class DryRun:
    run: Run  # with a stand-in for each missing call
    misses: list[Miss]
    saw_every_call: bool  # False where later calls depend on replies that do not exist yet
    prices: PriceBook

    @property
    def new_calls(self) -> list[Call]:
        """Each with its estimated usage."""
        return [self.run.calls[job.key] for _, job in self.misses if job.phase.is_model_call]


def dry_run(plan: Plan, models: ModelsInUse, saved: Run | None, embed: bool = False) -> DryRun:
    """With `embed`, the embeddings of local models are computed and cached, since they cost nothing."""
    prices = models.price_book(saved)
    if saved:
        for named in models.named:
            named.weights.learn(saved.header.imprints, saved.folder)
    misses: list[Miss] = []

    def computed(model: CachedModel, jobs: list[Job]) -> Iterator[list[Result]]:
        check_requests(model, jobs)
        check_media(jobs, plan, models.watcher)
        batches = model.complete(jobs, models.spending, prices, models.watcher.note)
        return tracked(batches, Phase.EMBEDDINGS.title(), len(jobs), models.watcher)

    def estimate(reference: ModelRef, jobs: list[Job]) -> Iterable[list[Result]]:
        if not (model := models.find(reference)):
            return failing(jobs, f"{reference.name} was not asked for in this command")
        if embed and model.provider.embeds and model.provider.local:
            return computed(model, jobs)
        misses.extend((model, job) for job in jobs)
        if models.settings.offline or not jobs[0].phase.is_model_call:
            return failing(jobs, "not in the cache")
        check_requests(model, jobs)
        return [list(zip(jobs, stand_ins(model, jobs, prices, plan.header.open_ended), strict=True))]

    ledger = Ledger(models.lookup(saved), estimate)
    try:
        run = plan.carry_out(ledger)
        for model in () if models.settings.offline else models.named:
            model.provider.check_sizes([job for asked, job in misses if asked is model])
    except EgoqaError:
        # If a provider stumbled over a bad file, name all of them, each with its question.
        check_media([job for _, job in misses], plan, models.watcher)
        raise
    if misfit := prices.misfit({call.model for call in run.calls.values() if call.phase.is_model_call}):
        models.watcher.note(misfit)
    return DryRun(run, misses, ledger.saw_every_call, prices)


def stand_ins(model: CachedModel, jobs: Sequence[Job], prices: PriceBook, open_ended: bool = False) -> list[StandIn]:
    """A response of the likely size for each job."""

    def text(job: Job) -> str:
        if job.phase in (Phase.DIALOGUE, Phase.STEPS):
            return _TURN
        # Open answers differ from model to model, so each needs a verdict of its own.
        return f"answer {job.key[:8]}" if open_ended and job.phase is Phase.ANSWERS else _LETTER

    usages = zip(jobs, model.provider.estimate(jobs, prices), strict=True)
    return [StandIn(text(job), usage, batch=model.provider.half_price(job)) for job, usage in usages]
