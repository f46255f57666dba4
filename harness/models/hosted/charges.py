"""What is billed beside a reply's own tokens goes with the reply, so that a replay's table has it too."""

import threading
from collections import defaultdict
from dataclasses import replace

from egoqa.harness.core.chat import Response, Sharing, Usage
from egoqa.harness.core.plural import counted
from egoqa.harness.models.base import Context, Job
from egoqa.harness.models.hosted.faults import Fault
from egoqa.harness.models.hosted.sharing import Cut, Share

_WORTH_TELLING = 0.001  # dollars


class Charges:
    def __init__(self, model: str, context: Context) -> None:
        self._model, self._context = model, context
        self._lock = threading.Lock()
        self._extra: defaultdict[str, list[Usage]] = defaultdict(list)  # by key, until the call has a reply
        self._unanswered: list[Response] = []
        self._lost = 0
        self._first: dict[Cut, Sharing] = {}

    def extra(self, job: Job, usage: Usage) -> None:
        if usage.reported:
            with self._lock:
                self._extra[job.key].append(usage)

    def failed(self, job: Job, fault: Fault) -> None:
        if fault.usage:
            self.extra(job, fault.usage)
        elif fault.maybe_billed:
            with self._lock:
                self._lost += 1

    def unanswered(self, usage: Usage, batch: bool = False) -> None:
        """For what no reply can carry."""
        if usage != Usage():
            with self._lock:
                self._unanswered.append(Response("", usage, batch=batch))

    def added(self, job: Job, response: Response, share: Share) -> Response:
        """With its other attempts, and with what the first call of its prefix paid. That call must come first."""
        with self._lock:
            retried = tuple(self._extra.pop(job.key, ())) or None
        usage, sharing = response.usage, None
        if cut := share.longest:
            first = self._first.setdefault(cut, Sharing(job.key, usage, share.least))
            sharing = first if usage.cached or usage.cache_write else None
        return replace(response, retried=retried, sharing=sharing)

    def settle(self) -> None:
        """At the end of a round, pass on what is still owed."""
        with self._lock:
            owed = self._unanswered + [Response("", usage) for usages in self._extra.values() for usage in usages]
            lost, self._lost, self._unanswered, self._first = self._lost, 0, [], {}
            self._extra.clear()
        for response in owed:
            self._context.billed(response)
        prices = self._context.prices
        dollars = prices.total((self._model, response) for response in owed)
        if dollars and dollars >= _WORTH_TELLING:
            self._context.notify(f"${dollars:.3f} was billed for no answer. It is in this command's total only.")
        if lost and (price := prices.price(self._model)) and price.rates(0).input:
            self._context.notify(f"{counted(lost, 'request')} got no readable reply, and may have been billed too.")


def with_cache_charges(response: Response, cache: Usage) -> Response:
    usage = response.usage
    created, hours = usage.cache_created + cache.cache_created, usage.storage_hours + cache.storage_hours
    return replace(response, usage=replace(usage, cache_created=created, storage_hours=hours))
