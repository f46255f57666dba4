"""Context caches at the service: made, renewed and deleted, with every second of storage paid in advance."""

import time
from dataclasses import dataclass, replace

from google import genai
from google.genai import types

from egoqa.harness.core.chat import Usage
from egoqa.harness.models.base import Job
from egoqa.harness.models.gemini.client import faults, within
from egoqa.harness.models.gemini.provider import Gemini
from egoqa.harness.models.gemini.wire import Writer
from egoqa.harness.models.hosted.faults import Fault, Kind, malformed
from egoqa.harness.models.hosted.meter import Meter
from egoqa.harness.models.hosted.request_size import RequestSize
from egoqa.harness.models.hosted.retry import Retrier
from egoqa.harness.models.hosted.sharing import Share

_QUICK = 10.0  # seconds for a renewal or deletion, which Ctrl-C waits for


@dataclass(frozen=True)
class Lease:
    """Times are seconds since the epoch, by our clock."""

    name: str
    tokens: int
    start: float
    end: float  # when it expires, or was deleted
    seconds: float  # the lifetime that the service granted
    closed: bool = False

    def token_hours(self, since: float, until: float) -> float:
        return self.tokens * max(min(until, self.end) - since, 0.0) / 3600

    @property
    def due(self) -> bool:
        return not self.closed and 0 < self.end - time.time() < self.seconds / 2


class Leases:
    def __init__(self, client: genai.Client, provider: Gemini, writer: Writer, meter: Meter, retrier: Retrier) -> None:
        self._client, self._provider, self._writer = client, provider, writer
        self._meter, self._retrier = meter, retrier
        self._counted: set[str] = set()

    def worst(self, size: RequestSize, seconds: float) -> float:
        return self._meter.worst(size, 0) + self._storage(self._meter.most_input(size), seconds)

    def make(self, job: Job, share: Share, seconds: float, spare: float = 0.0) -> Lease:
        """One attempt. `spare` is what else must fit in the budget for the cache to be of use."""
        assert share.context
        size = share.context.size
        with self._meter.hold(size, 0, self._storage(self._meter.most_input(size), seconds) + spare) as bill:
            system, turns = self._writer.prefix(job, share)
            config = types.CreateCachedContentConfig(
                contents=list(turns) or None, system_instruction=system, ttl=f"{seconds:.0f}s", display_name="egoqa"
            )
            self._retrier.wait_turn()
            with faults():
                cache = self._client.caches.create(model=self._provider.spec.name, config=config)
                granted, now = _granted(cache, seconds), time.time()
            if not cache.name:
                raise malformed("the cache has no name")
            tokens = (cache.usage_metadata and cache.usage_metadata.total_token_count) or size.tokens
            self._counted.add(cache.name)
            bill.dollars = self._cost(Usage(cache_created=tokens)) + self._storage(tokens, granted)
            self._meter.learn(size, Usage(tokens), answered=False)
        lease = Lease(cache.name, tokens, now, now + granted, granted)
        if job.request.decoding.media_resolution in ("low", "medium") and tokens > 1.5 * size.tokens:
            self.close(lease)  # the model would see other frames than it does without the cache
            cause = "the service made the cache without heeding --media-resolution"
            raise Fault(Kind.REFUSED, cause, usage=Usage(cache_created=tokens))
        return lease

    def renew(self, lease: Lease, seconds: float) -> Lease:
        """One that cannot be renewed, or paid for, is left to expire."""
        self._count(lease)
        now = time.time()
        price = self._storage(lease.tokens, now + seconds - lease.end)
        if not self._meter.budget.prepay(price):
            return lease
        config = types.UpdateCachedContentConfig(ttl=f"{seconds:.0f}s", http_options=within(_QUICK))
        try:
            with faults():
                granted = _granted(self._client.caches.update(name=lease.name, config=config), seconds)
        except Fault as fault:
            self._meter.budget.charge(-price)
            return self._closed(lease) if fault.kind is Kind.CACHE_GONE else lease
        self._meter.budget.charge(self._storage(lease.tokens, granted - seconds))
        return replace(lease, end=now + granted, seconds=granted)

    def close(self, lease: Lease) -> Lease:
        """One that cannot be deleted is billed until it expires."""
        self._count(lease)
        for _ in range(0 if lease.closed else 2):
            try:
                with faults():
                    config = types.DeleteCachedContentConfig(http_options=within(_QUICK))
                    self._client.caches.delete(name=lease.name, config=config)
                return self._closed(lease)
            except Fault as fault:
                if fault.kind is Kind.CACHE_GONE:
                    return self._closed(lease)
                if fault.kind not in (Kind.BUSY, Kind.LOST):
                    break
        return replace(lease, closed=True)

    def _closed(self, lease: Lease) -> Lease:
        end = min(time.time(), lease.end)
        self._meter.budget.charge(self._storage(lease.tokens, end - lease.end))
        return replace(lease, end=end, closed=True)

    def _count(self, lease: Lease) -> None:
        """A cache that an earlier process made for a batch is billed with the batch, to whoever collects it."""
        if lease.name not in self._counted:
            self._counted.add(lease.name)
            made = self._cost(Usage(cache_created=lease.tokens))
            self._meter.budget.charge(made + self._storage(lease.tokens, lease.end - lease.start))

    def _storage(self, tokens: int, seconds: float) -> float:
        return self._cost(Usage(storage_hours=tokens * seconds / 3600))

    def _cost(self, usage: Usage) -> float:
        return self._meter.cost(usage) or 0.0  # no cache is made without a storage price


def _granted(cache: types.CachedContent, asked: float) -> float:
    """From two of the service's own times, as its clock need not agree with ours."""
    since = cache.update_time or cache.create_time
    if cache.expire_time and since and 0 < (seconds := (cache.expire_time - since).total_seconds()) < asked:
        return seconds
    return asked
