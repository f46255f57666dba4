"""Batch jobs that are not yet collected, noted in the cache so that they outlive the process."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from egoqa.cache.claims import shared_lock
from egoqa.cache.keys import Json, digest
from egoqa.cache.notes import NoteKind, Notes
from egoqa.cache.store import Store

_QUEUE_SECONDS = 7 * 86400  # an account's limit grows with its tier, so it is found out anew after this


@dataclass(frozen=True)
class Lease:
    """A context cache at the service. Times are seconds since the epoch, by our clock."""

    name: str
    tokens: int
    start: float
    end: float  # when it expires, or was deleted
    seconds: float  # the lifetime that the service granted
    closed: bool = False

    @property
    def due(self) -> bool:
        return not self.closed and 0 < self.end - time.time() < self.seconds / 2


@dataclass(frozen=True)
class BatchCache:
    """A context cache that some of a job's rows refer to."""

    name: str
    keys: list[str]  # of those rows
    lease: Lease
    latest: float  # keeping it beyond this time would not pay


@dataclass(frozen=True)
class Ticket:
    token: str  # ours, and noted before the job is submitted, so that a job whose name was never noted is found
    keys: list[str]
    date: str
    worst: float  # dollars held for it
    file: str
    name: str | None = None  # the service's
    caches: list[BatchCache] = field(default_factory=list)
    missed: bool = False  # the service did not know the job last time


@dataclass(frozen=True)
class _QueueLimit:
    tokens: int
    since: float


_TICKETS = Notes(NoteKind.TICKETS, dict[str, Ticket])
_QUEUE_LIMITS = Notes(NoteKind.QUEUE, _QueueLimit)


class Tickets:
    def __init__(self, store: Store, identity: Json) -> None:
        self._store = store
        self._key = digest(identity)

    def all(self) -> list[Ticket]:
        return list((_TICKETS.get(self._store, self._key) or {}).values())

    def put(self, ticket: Ticket) -> Ticket:
        self._write(ticket.token, ticket)
        return ticket

    def drop(self, ticket: Ticket) -> None:
        self._write(ticket.token, None)

    def queue_limit(self) -> int | None:
        """How many tokens the service has lately let the account queue, at most."""
        note = _QUEUE_LIMITS.get(self._store, self._key)
        return note.tokens if note and time.time() - note.since < _QUEUE_SECONDS else None

    def set_queue_limit(self, tokens: int | None) -> None:
        _QUEUE_LIMITS.put(self._store, self._key, _QueueLimit(tokens, time.time()) if tokens else None)

    def exclusive(self, purpose: str = "submit") -> AbstractContextManager[object]:
        """Keeps out other processes. The system frees the lock of one that is killed."""
        return shared_lock(self._store.folder / f"batches-{self._key[-12:]}-{purpose}.lock")

    def _write(self, token: str, ticket: Ticket | None) -> None:
        with self.exclusive("write"):
            tickets = (_TICKETS.get(self._store, self._key) or {}) | {token: ticket}
            _TICKETS.put(self._store, self._key, {name: kept for name, kept in tickets.items() if kept} or None)
