"""One context cache for each shared prefix, for as long as its calls are being made."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from egoqa.harness.core.chat import Response, Usage
from egoqa.harness.models.base import Job
from egoqa.harness.models.gemini.leases import Lease, Leases
from egoqa.harness.models.hosted.charges import with_cache_charges
from egoqa.harness.models.hosted.faults import Fault, Kind
from egoqa.harness.models.hosted.meter import Unaffordable
from egoqa.harness.models.hosted.retry import Cancelled
from egoqa.harness.models.hosted.sharing import Cut, Round, Share

LIFETIME = 300.0  # all that a killed run can leave to pay
_TICK = 0.1
_MOST_SETBACKS = 3  # failed creations, or caches that were gone or refused before their first use
_CLOSING = 5.0


@dataclass
class _Entry:
    cut: Cut
    left: int = 0  # calls of this round that have not ended
    lasting: bool = False  # the next round may use it
    released: bool = False  # for good
    lock: threading.Lock = field(default_factory=threading.Lock)
    lease: Lease | None = None
    billed_until: float = 0.0
    used: bool = False
    setbacks: int = 0
    renew_after: float = 0.0


class ContextCaches:
    def __init__(self, leases: Leases, without: Callable[[object], None]) -> None:
        """`without` is told why a prefix goes without a cache."""
        self._leases, self._without = leases, without
        self._entries: dict[Cut, _Entry] = {}
        self._closed = threading.Event()
        self._keeper: threading.Thread | None = None
        self._refusals = 0  # caches in a row behind which the service took no request
        self._owing = threading.Lock()
        self._owed: dict[Cut, Usage] = {}  # charges that no response has carried yet

    def begin(self, plan: Round) -> None:
        """Keep the caches of the last round that this one uses, and delete the others."""
        readers = Counter(share.context for share in plan.shares.values() if share.context)
        self._release_for_good([entry for cut, entry in self._entries.items() if cut not in readers])
        self._entries = {cut: self._entries.get(cut) or _Entry(cut) for cut in readers}
        for cut, entry in self._entries.items():
            entry.left, entry.lasting = readers[cut], plan.lasting
        if self._entries and not self._keeper:
            self._keeper = threading.Thread(target=self._keep_alive, daemon=True)
            self._keeper.start()

    @contextmanager
    def use(self, job: Job, share: Share, spare: float) -> Iterator[str | None]:
        """Around one attempt. Gives the cache's name, or None to send the prefix with the request."""
        entry = self._entries.get(share.context) if share.context else None
        name = self._name(entry, job, share, spare) if entry else None
        try:
            yield name
        except Fault as fault:
            if entry and name and (fault.kind is Kind.CACHE_GONE or fault.status == 404):
                self._lost(entry, name)
                raise Fault(Kind.CACHE_GONE, str(fault)) from None
            raise
        if entry and name and entry.lease:
            entry.used, self._refusals = True, 0

    def refused(self, share: Share, fault: Fault) -> None:
        """The service has taken a request only without this cache. Unless another call has used it, give it up."""
        if share.context and (entry := self._entries.get(share.context)):
            with entry.lock:
                if entry.lease and not entry.used:
                    entry.setbacks, self._refusals = _MOST_SETBACKS, self._refusals + 1
                    self._release(entry)
                    self._without(fault)

    def ended(self, share: Share) -> None:
        if share.context and (entry := self._entries.get(share.context)):
            with entry.lock:
                entry.left -= 1
                if not entry.left and not entry.lasting:
                    self._release(entry)
                self._accrue(entry, time.time())

    def charged(self, response: Response, share: Share) -> Response:
        """With what its own cache has cost so far, and the last seconds of caches that have no calls left."""
        with self._owing:
            due = [cut for cut in self._owed if cut == share.context or cut not in self._entries]
            return with_cache_charges(response, _total([self._owed.pop(cut) for cut in due]))

    def release_all(self) -> Usage:
        """Returns the charges that no response will carry."""
        self.begin(Round())
        with self._owing:
            owed, self._owed = self._owed, {}
        return _total(list(owed.values()))

    def close(self) -> None:
        self._closed.set()
        self.release_all()

    def _release_for_good(self, entries: list[_Entry]) -> None:
        deadline = time.monotonic() + _CLOSING
        for entry in entries:
            entry.released = True
        for entry in sorted(entries, key=lambda entry: entry.lock.locked()):
            # A cache that is being made this moment is worth a short wait, so that it can be deleted too.
            if entry.lock.acquire(timeout=max(deadline - time.monotonic(), 0.01)):
                try:
                    self._release(entry)
                finally:
                    entry.lock.release()

    def _name(self, entry: _Entry, job: Job, share: Share, spare: float) -> str | None:
        with entry.lock:
            if entry.released:
                raise Cancelled
            if entry.lease and (entry.lease.closed or entry.lease.end <= time.time()):
                self._release(entry)
            hopeful = max(entry.setbacks, self._refusals) < _MOST_SETBACKS
            if entry.lease is None and hopeful and (entry.left > 1 or entry.lasting):
                self._make(entry, job, share, spare)
            return entry.lease.name if entry.lease else None

    def _make(self, entry: _Entry, job: Job, share: Share, spare: float) -> None:
        try:
            entry.lease = self._leases.make(job, share, LIFETIME, spare)
        except Unaffordable:
            entry.setbacks = _MOST_SETBACKS
            return
        except Fault as fault:
            if fault.kind is Kind.UNREACHABLE:
                raise
            # If the key or the model is at fault, the call itself will say so.
            final = fault.kind in (Kind.REFUSED, Kind.FATAL, Kind.CACHE_GONE)
            entry.setbacks = _MOST_SETBACKS if final else entry.setbacks + 1
            if entry.setbacks < _MOST_SETBACKS or (fault.delay and not final):
                raise
            self._owe(entry, fault.usage or Usage())
            self._without(fault)
            return
        entry.billed_until, entry.used = entry.lease.start, False
        self._owe(entry, Usage(cache_created=entry.lease.tokens))
        if entry.released:
            self._release(entry)
            raise Cancelled

    def _lost(self, entry: _Entry, name: str) -> None:
        with entry.lock:
            if entry.lease and entry.lease.name == name:
                entry.setbacks += not entry.used
                self._release(entry)
                if entry.setbacks >= _MOST_SETBACKS:
                    self._without("the service keeps losing it")

    def _release(self, entry: _Entry) -> None:
        if entry.lease:
            entry.lease = self._leases.close(entry.lease)
            self._accrue(entry, entry.lease.end)
            entry.lease = None

    def _accrue(self, entry: _Entry, until: float) -> None:
        if entry.lease:
            self._owe(entry, Usage(storage_hours=entry.lease.token_hours(entry.billed_until, until)))
            entry.billed_until = until

    def _owe(self, entry: _Entry, usage: Usage) -> None:
        with self._owing:
            self._owed[entry.cut] = _total([self._owed.get(entry.cut, Usage()), usage])

    def _keep_alive(self) -> None:
        while not self._closed.wait(_TICK):
            for entry in self._entries.values():
                if (lease := entry.lease) and entry.left and lease.due and time.time() >= entry.renew_after:
                    with entry.lock:
                        if entry.lease is lease:
                            entry.renew_after = time.time() + lease.seconds / 10
                            entry.lease = self._leases.renew(lease, LIFETIME)


def _total(charges: list[Usage]) -> Usage:
    created, hours = sum(usage.cache_created for usage in charges), sum(usage.storage_hours for usage in charges)
    return Usage(cache_created=created, storage_hours=float(hours))
