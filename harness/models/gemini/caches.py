"""Gemini's context caches, for ordinary calls and for batch jobs."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from google import genai
from google.genai import types

from egoqa.harness.core.chat import Usage
from egoqa.harness.models.base import Job
from egoqa.harness.models.gemini import wire
from egoqa.harness.models.hosted.backend import HostedBackend
from egoqa.harness.models.hosted.faults import Fault, Kind, malformed
from egoqa.harness.models.hosted.meter import Demand
from egoqa.harness.models.hosted.request_size import RequestSize
from egoqa.harness.models.hosted.retry import Cancelled
from egoqa.harness.models.hosted.sharing import Cut, Round, Share
from egoqa.harness.models.hosted.tickets import Lease
from egoqa.harness.money.spending import Unaffordable

_QUICK = 10.0  # seconds for a renewal or deletion, which Ctrl-C waits for
LIFETIME = 300.0  # all that a killed run can leave to pay
_TICK = 0.1
_MOST_SETBACKS = 3  # failed creations, or caches that were gone or refused before their first use
_CLOSING = 5.0


class Leases:
    """Makes, renews and deletes context caches, with every second of storage paid in advance."""

    def __init__(self, client: genai.Client, backend: HostedBackend) -> None:
        self._client, self._backend, self._meter = client, backend, backend.meter

    def worst(self, size: RequestSize, seconds: float) -> float:
        return self._meter.worst(Demand(size)) + self._most_storage(size, seconds)

    def make(self, job: Job, share: Share, seconds: float, spare: float = 0.0) -> Lease:
        """One attempt. `spare` is what else must fit in the budget for the cache to be of use."""
        assert share.context
        size = share.context.size
        with self._meter.hold(job, Demand(size), self._most_storage(size, seconds) + spare):
            system, turns = wire.prefix(self._backend.encoder, job, share)
            config = types.CreateCachedContentConfig(
                contents=list(turns) or None, system_instruction=system, ttl=f"{seconds:.0f}s", display_name="egoqa"
            )
            self._backend.retrier.wait_turn()
            with wire.faults():
                cache = self._client.caches.create(model=self._backend.spec.name, config=config)
                granted, now = _granted(cache, seconds), time.time()
            if not cache.name:
                raise malformed("the cache has no name")
            tokens = (cache.usage_metadata and cache.usage_metadata.total_token_count) or size.tokens
            lease = self.entered(Lease(cache.name, tokens, now, now + granted, granted))
            self._meter.learn(Demand(size), Usage(tokens), self._cost(lease), answered=False)
        if job.request.decoding.media_resolution in ("low", "medium") and tokens > 1.5 * size.tokens:
            self.close(lease)  # the model would see other frames than it does without the cache
            raise Fault(Kind.REFUSED, "the service made the cache without heeding --media-resolution")
        return lease

    def renew(self, lease: Lease, seconds: float) -> Lease:
        """One that cannot be renewed, or paid for, is left to expire."""
        now = time.time()
        if not self._enter(replace(self.entered(lease), end=now + seconds), optional=True):
            return lease
        config = types.UpdateCachedContentConfig(ttl=f"{seconds:.0f}s", http_options=wire.within(_QUICK))
        try:
            with wire.faults():
                granted = _granted(self._client.caches.update(name=lease.name, config=config), seconds)
        except Fault as fault:
            return self._deleted(lease) if fault.kind is Kind.CACHE_GONE else self.entered(lease)
        return self.entered(replace(lease, end=now + granted, seconds=granted))

    def close(self, lease: Lease) -> Lease:
        """One that cannot be deleted is billed until it expires."""
        for _ in range(0 if lease.closed else 2):
            try:
                with wire.faults():
                    config = types.DeleteCachedContentConfig(http_options=wire.within(_QUICK))
                    self._client.caches.delete(name=lease.name, config=config)
                return self._deleted(lease)
            except Fault as fault:
                if fault.kind is Kind.CACHE_GONE:
                    return self._deleted(lease)
                if fault.kind not in (Kind.BUSY, Kind.LOST):
                    break
        return self.entered(replace(lease, closed=True))

    def entered(self, lease: Lease) -> Lease:
        """Brings the book up to date. That also counts a cache which an earlier process made for a batch job."""
        self._enter(lease)
        return lease

    def _enter(self, lease: Lease, optional: bool = False) -> bool:
        stored = (lease.end if lease.closed else min(time.time(), lease.end)) - lease.start
        so_far = Usage(cache_created=lease.tokens, storage_hours=lease.tokens * max(stored, 0.0) / 3600)
        return self._meter.restate(lease.name, self._cost(lease), so_far, optional)

    def _deleted(self, lease: Lease) -> Lease:
        return self.entered(replace(lease, end=min(time.time(), lease.end), closed=True))

    def _cost(self, lease: Lease) -> float:
        """If it stays until its end."""
        creation = self._meter.cost(Usage(cache_created=lease.tokens)) or 0.0
        return creation + self._storage(lease.tokens, lease.end - lease.start)

    def _most_storage(self, size: RequestSize, seconds: float) -> float:
        return self._storage(self._meter.most_input(size), seconds)

    def _storage(self, tokens: int, seconds: float) -> float:
        return self._meter.cost(Usage(storage_hours=tokens * seconds / 3600)) or 0.0  # no cache is made without a rate


def _granted(cache: types.CachedContent, asked: float) -> float:
    """From two of the service's own times, as its clock need not agree with ours."""
    since = cache.update_time or cache.create_time
    if cache.expire_time and since and 0 < (seconds := (cache.expire_time - since).total_seconds()) < asked:
        return seconds
    return asked


@dataclass
class _CachedPrefix:
    cut: Cut
    left: int = 0  # calls of this round that have not ended
    lasting: bool = False  # the next round may use it
    released: bool = False  # for good
    lock: threading.Lock = field(default_factory=threading.Lock)
    lease: Lease | None = None
    names: list[str] = field(default_factory=list)  # of every cache that it has had
    used: bool = False
    setbacks: int = 0
    renew_after: float = 0.0


class ContextCaches:
    """One for each shared prefix, for as long as its calls are being made."""

    def __init__(self, leases: Leases, without: Callable[[object], None]) -> None:
        """`without` is told why a prefix goes without a cache."""
        self._leases, self._without = leases, without
        self._prefixes: dict[Cut, _CachedPrefix] = {}
        self._closed = threading.Event()
        self._keeper: threading.Thread | None = None
        self._refusals = 0  # caches in a row behind which the service took no request
        self._retired: list[str] = []  # the names of deleted caches, until a reply carries their last seconds

    def begin(self, plan: Round) -> None:
        """Keep the caches of the last round that this one uses, and delete the others."""
        readers = Counter(share.context for share in plan.shares.values() if share.context)
        self._release_for_good([prefix for cut, prefix in self._prefixes.items() if cut not in readers])
        self._prefixes = {cut: self._prefixes.get(cut) or _CachedPrefix(cut) for cut in readers}
        for cut, prefix in self._prefixes.items():
            prefix.left, prefix.lasting = readers[cut], plan.lasting
        if self._prefixes and not self._keeper:
            self._keeper = threading.Thread(target=self._keep_alive, daemon=True)
            self._keeper.start()

    @contextmanager
    def use(self, job: Job, share: Share, spare: float) -> Iterator[str | None]:
        """Around one attempt. Gives the cache's name, or None to send the prefix with the request."""
        prefix = self._prefixes.get(share.context) if share.context else None
        name = self._name(prefix, job, share, spare) if prefix else None
        try:
            yield name
        except Fault as fault:
            if prefix and name and (fault.kind is Kind.CACHE_GONE or fault.status == 404):
                self._lost(prefix, name)
                raise Fault(Kind.CACHE_GONE, str(fault)) from None
            raise
        if prefix and name and prefix.lease:
            prefix.used, self._refusals = True, 0

    def refused(self, share: Share, fault: Fault) -> None:
        """The service has taken a request only without this cache. Unless another call has used it, give it up."""
        if share.context and (prefix := self._prefixes.get(share.context)):
            with prefix.lock:
                if prefix.lease and not prefix.used:
                    prefix.setbacks, self._refusals = _MOST_SETBACKS, self._refusals + 1
                    self._release(prefix)
                    self._without(fault)

    def ended(self, share: Share) -> None:
        if share.context and (prefix := self._prefixes.get(share.context)):
            with prefix.lock:
                prefix.left -= 1
                if not prefix.left and not prefix.lasting:
                    self._release(prefix)
                elif prefix.lease:
                    self._leases.entered(prefix.lease)  # so that this call's reply carries the storage until now

    def due(self, share: Share) -> list[str]:
        """The names of this share's caches, and of those that have no calls left."""
        retired, self._retired = self._retired, []
        return retired + (self._prefixes[share.context].names if share.context else [])

    def close(self) -> None:
        self._closed.set()
        self.begin(Round())

    def _release_for_good(self, prefixes: list[_CachedPrefix]) -> None:
        deadline = time.monotonic() + _CLOSING
        for prefix in prefixes:
            prefix.released = True
            self._retired += prefix.names
        for prefix in sorted(prefixes, key=lambda prefix: prefix.lock.locked()):
            # A cache that is being made this moment is worth a short wait, so that it can be deleted too.
            if prefix.lock.acquire(timeout=max(deadline - time.monotonic(), 0.01)):
                try:
                    self._release(prefix)
                finally:
                    prefix.lock.release()

    def _name(self, prefix: _CachedPrefix, job: Job, share: Share, spare: float) -> str | None:
        with prefix.lock:
            if prefix.released:
                raise Cancelled
            if prefix.lease and (prefix.lease.closed or prefix.lease.end <= time.time()):
                self._release(prefix)
            hopeful = max(prefix.setbacks, self._refusals) < _MOST_SETBACKS
            if prefix.lease is None and hopeful and (prefix.left > 1 or prefix.lasting):
                self._make(prefix, job, share, spare)
            return prefix.lease.name if prefix.lease else None

    def _make(self, prefix: _CachedPrefix, job: Job, share: Share, spare: float) -> None:
        try:
            prefix.lease = self._leases.make(job, share, LIFETIME, spare)
        except Unaffordable:
            prefix.setbacks = _MOST_SETBACKS
            return
        except Fault as fault:
            if fault.kind is Kind.UNREACHABLE:
                raise
            # If the key or the model is at fault, the call itself will say so.
            final = fault.kind in (Kind.REFUSED, Kind.FATAL, Kind.CACHE_GONE)
            prefix.setbacks = _MOST_SETBACKS if final else prefix.setbacks + 1
            if prefix.setbacks < _MOST_SETBACKS or (fault.delay and not final):
                raise
            self._without(fault)
            return
        prefix.used = False
        prefix.names.append(prefix.lease.name)
        if prefix.released:
            self._release(prefix)
            raise Cancelled

    def _lost(self, prefix: _CachedPrefix, name: str) -> None:
        with prefix.lock:
            if prefix.lease and prefix.lease.name == name:
                prefix.setbacks += not prefix.used
                self._release(prefix)
                if prefix.setbacks >= _MOST_SETBACKS:
                    self._without("the service keeps losing it")

    def _release(self, prefix: _CachedPrefix) -> None:
        if prefix.lease:
            self._leases.close(prefix.lease)
            prefix.lease = None

    def _keep_alive(self) -> None:
        while not self._closed.wait(_TICK):
            for prefix in self._prefixes.values():
                if (lease := prefix.lease) and prefix.left and lease.due and time.time() >= prefix.renew_after:
                    with prefix.lock:
                        if prefix.lease is lease:
                            prefix.renew_after = time.time() + lease.seconds / 10
                            prefix.lease = self._leases.renew(lease, LIFETIME)
