"""The checks that come before any call is paid for."""

from collections.abc import Sequence

from egoqa.errors import EgoqaError, InputError
from egoqa.harness.core.chat import Image, Phase, Response
from egoqa.harness.core.plural import counted
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.engine.plan import Plan
from egoqa.harness.engine.questions import SKIP_ADVICE
from egoqa.harness.media.inventory import unreadable
from egoqa.harness.models.base import Job
from egoqa.harness.models.cached import CachedModel
from egoqa.harness.money.prices import PriceBook
from egoqa.harness.money.spending import Spending

Miss = tuple[CachedModel, Job]

_LABELS_SHOWN = 5


def refuse_offline_misses(misses: Sequence[Miss]) -> None:
    if not misses:
        return
    model, labels = misses[0][0], [job.label for _, job in misses[: _LABELS_SHOWN + 1]]
    shown = "; ".join(labels[:_LABELS_SHOWN] + ["..." for _ in labels[_LABELS_SHOWN:]])
    missing = f"{counted(len(misses), 'call')} of {model.name} {'is' if len(misses) == 1 else 'are'}"
    hint = "" if model.identified else ". The cache knows no weights under these options; give those of the first run"
    raise EgoqaError(f"--offline, but {missing} not in the cache: {shown}{hint}")


def check_requests(model: CachedModel, jobs: Sequence[Job]) -> None:
    """The model can take each of these."""
    for job in jobs:
        if job.request.decoding.embed and not model.provider.embeds:
            raise EgoqaError(
                f"{model.name} gives no embeddings; name a model such as embed/google/siglip-base-patch16-224"
            )
        if model.provider.embeds and not job.request.decoding.embed:
            raise EgoqaError(f"{model.name} gives only embeddings, so it cannot answer {job.label}")
        model.provider.check(job)


def check_media(jobs: Sequence[Job], plan: Plan, watcher: Watcher) -> None:
    messages = {id(message): message for job in jobs for message in job.request.messages}
    parts = [part for message in messages.values() for part in message.parts if not isinstance(part, str)]
    if any(job.phase is Phase.CLASSIFICATION for job in jobs):
        # Until the types are known, any support sample may turn out to be needed.
        parts += [Image(frame.digest, None, frame.path) for sample in plan.support for frame in sample.frames]
    if not all(part.path for part in parts):
        raise EgoqaError("the new calls need the videos or frames; give --data")
    if problems := unreadable(parts, [*plan.samples, *plan.support], watcher):
        raise InputError(problems, advice="" if plan.prompts.settings.skip_damaged else SKIP_ADVICE)


def clear_for_spending(
    misses: Sequence[Miss], estimates: Sequence[Response], plan: Plan, prices: PriceBook, spending: Spending
) -> None:
    """Raises unless these calls can be made and stored, and the user agrees to what they are estimated to cost."""
    models = list(dict.fromkeys(model for model, _ in misses))
    unpriced = [model for model in models if not model.provider.local and not prices.knows(model.name)]
    if unpriced and spending.firm:
        raise EgoqaError(f"--budget needs a price, and that of {unpriced[0].name} is unknown; give --prices FILE")
    check_media([job for _, job in misses], plan, spending.watcher)
    for model in models:
        model.store.require_writable()
        model.require_reachable()
    costs = [prices.cost(model.name, estimate) for (model, _), estimate in zip(misses, estimates, strict=True)]
    unknown = sum(model in unpriced and bool(model.provider.vendor) for model, _ in misses)
    spending.expect(len(misses), sum(cost.total for cost in costs if cost), unknown)
