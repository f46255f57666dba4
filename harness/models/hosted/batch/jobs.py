"""Batch jobs: submitted once, polled, and collected by whichever process next needs their answers."""

import json
import math
import tempfile
import time
import uuid
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Response
from egoqa.harness.core.plural import counted
from egoqa.harness.models.base import Context, Job, Result
from egoqa.harness.models.hosted.batch import plan as batch_plan
from egoqa.harness.models.hosted.batch.results import BatchResults, Outcomes, RefusedBehindCache, payer
from egoqa.harness.models.hosted.batch.service import BatchService, Status
from egoqa.harness.models.hosted.charges import Charges
from egoqa.harness.models.hosted.faults import Fault, Kind
from egoqa.harness.models.hosted.meter import Meter
from egoqa.harness.models.hosted.pool import over_budget, stopped
from egoqa.harness.models.hosted.provider import Hosted
from egoqa.harness.models.hosted.retry import Retrier
from egoqa.harness.models.hosted.secrets import Scrubber
from egoqa.harness.models.hosted.sharing import Round
from egoqa.harness.models.hosted.tickets import Ticket, Tickets

T = TypeVar("T")
Results = Generator[list[Result], None, T]

FIRST_POLL = 0.5
LONGEST_POLL = 60.0


class _QueueFull(Exception):
    """The service rejected a job, because the account may not queue so many tokens."""


class Batches:
    def __init__(
        self,
        service: BatchService,
        provider: Hosted,
        context: Context,
        retrier: Retrier,
        meter: Meter,
        charges: Charges,
        scrubber: Scrubber,
    ) -> None:
        self._service, self._provider, self._context = service, provider, context
        self._retrier, self._meter, self._charges, self._scrubber = retrier, meter, charges, scrubber
        self._tickets = Tickets(context.store, context.identity)
        self._results = BatchResults(service, provider, retrier, meter, charges, scrubber, self._shared)
        self._wanted: dict[str, Job] = {}
        self._open: dict[str, Ticket] = {}
        self._uncached: set[str] = set()  # the keys of rows that go without a context cache
        self._ahead: dict[str, int] = {}  # by ticket, the tokens that we had queued when it was submitted

    def run(self, jobs: Sequence[Job]) -> Results[list[Job]]:
        """Returns the jobs that are left for ordinary calls. Rows of an earlier batch are never among them."""
        if not any(map(self._provider.batched, jobs)) and not self._tickets.all():
            return list(jobs)
        self._wanted = {job.key: job for job in jobs}
        try:
            while self._start():
                yield from self._wait()
        except Fault as fault:
            cause = self._scrubber.message(fault)
            if fault.status in (404, 405, 501) and not self._open:
                cause += ". If this server has no batch jobs, leave out --batch"
            raise stopped(self._provider.spec, cause) from None
        finally:
            if self._open:
                names = ", ".join(str(ticket.name) for ticket in self._open.values())
                self._context.notify(f"Batch {names} is left at the service. The same command collects it.")
        if left := [job for job in self._wanted.values() if self._provider.batched(job)]:
            cheapest = min(batch_plan.held(job, self._provider, self._meter) for job in left)
            raise over_budget(self._meter.budget, len(left), cheapest)
        return list(self._wanted.values())

    def _start(self) -> bool:
        """Adopt the jobs that hold wanted rows, and submit what none holds. False if there is nothing to wait for."""
        with self._tickets.exclusive():
            for ticket in self._tickets.all():
                if not self._wanted.keys().isdisjoint(ticket.keys):
                    self._adopt(ticket)
            while True:
                try:
                    self._submit_what_fits()
                except _QueueFull:
                    if not self._open:
                        continue  # with smaller jobs
                except Fault as fault:
                    if fault.status != 429 or not self._open:
                        raise
                    self._context.notify("The service takes no more batch jobs now; the rest follow after these.")
                return bool(self._open)

    def _submit_what_fits(self) -> None:
        taken = {key for ticket in self._open.values() for key in ticket.keys}
        new = [job for job in self._wanted.values() if job.key not in taken and self._provider.batched(job)]
        queue = self._tickets.queue_limit() or math.inf
        largest = min(queue, self._provider.facts.batch_tokens or math.inf)
        parcels = batch_plan.plan(new, self._shared(new), self._service, self._provider, self._meter, largest)
        if parcels and (later := len(new) - sum(len(parcel.jobs) for parcel in parcels)):
            budget = self._meter.budget
            why = "To hold the budget" if budget.firm else f"To stay within ${budget.limit:,.2f} without --yes"
            self._context.notify(f"{why}, a later batch takes {counted(later, 'call')}.")
        for parcel in parcels:
            if self._open and self._queued() + parcel.tokens > queue:
                return
            self._submit(parcel.jobs)

    def _shared(self, jobs: Sequence[Job]) -> Round:
        plan = self._provider.planner(self._context.prices).plan(jobs, batch=True)
        plain = {key: replace(plan.shares[key], context=None, least=0) for key in plan.shares.keys() & self._uncached}
        return replace(plan, shares=plan.shares | plain)

    def _tokens(self, ticket: Ticket) -> int:
        return sum(self._provider.size(self._wanted[key].request).tokens for key in ticket.keys if key in self._wanted)

    def _queued(self) -> int:
        return sum(map(self._tokens, self._open.values()))

    def _rejected(self, ticket: Ticket, cause: str) -> None:
        """Note a lower limit, which later commands keep to as well. The ticket's rows are free to be sent again."""
        self._clear(ticket, unanswered=True)
        ahead = self._ahead.get(ticket.token, 0)
        if not ahead and len(ticket.keys) == 1:
            self._tickets.set_queue_limit(None)  # others' jobs fill it now, which says nothing about later
            raise stopped(self._provider.spec, f"the account's batch queue has no room for even one call ({cause})")
        # What was ahead of it fits. A job that was rejected on its own is halved.
        limit = min(ahead or self._tokens(ticket) // 2, self._tickets.queue_limit() or math.inf)
        self._tickets.set_queue_limit(max(int(limit), 1))
        self._context.notify(f"The account's batch queue is full, so up to {limit:,.0f} tokens go at a time.")

    def _find(self, ticket: Ticket) -> str | None:
        return self._service.find(ticket, {other.name for other in self._tickets.all() if other.name})

    def _adopt(self, ticket: Ticket) -> None:
        if ticket.name is None:
            if (name := self._ask(lambda: self._find(ticket))) is None:
                self._clear(ticket, unanswered=True)
                return
            ticket = self._tickets.put(replace(ticket, name=name))
        jobs = [self._wanted[key] for key in ticket.keys if key in self._wanted]
        self._hold(ticket, jobs)
        self._context.notify(
            f"Collecting {counted(len(jobs), 'call')} from batch {ticket.name}, submitted {ticket.date}."
        )

    def _hold(self, ticket: Ticket, jobs: Sequence[Job]) -> None:
        worst = sum(batch_plan.held(job, self._provider, self._meter) for job in jobs)
        self._meter.budget.charge(worst)
        self._open[ticket.token] = replace(ticket, worst=worst)

    def _submit(self, jobs: list[Job]) -> None:
        token, shared = f"egoqa-{uuid.uuid4().hex}", self._shared(jobs)
        self._ahead[token] = self._queued()
        caches: list[Json] = []
        try:
            for group in shared.by_prefix(jobs):
                if cache := self._service.caches.make(group, shared.shares[group[0].key]):
                    caches.append(cache)
            names = {key: cache["name"] for cache in caches for key in cache["keys"]}
            file, jobs = self._upload(self._affordable(jobs), shared, names, token)
            date = datetime.now(UTC).isoformat(timespec="seconds")
            ticket = Ticket(token, [job.key for job in jobs], date, 0.0, file, caches=caches)
            if jobs:
                self._tickets.put(ticket)
        except BaseException:
            self._end(caches, unanswered=True)
            raise
        if not jobs:
            self._clear(ticket, unanswered=True)
            return
        ticket = self._tickets.put(replace(ticket, name=self._create(ticket)))
        self._hold(ticket, jobs)
        self._context.notify(
            f"Submitted {counted(len(jobs), 'call')} as batch {ticket.name}. Ctrl-C leaves it running."
        )

    def _affordable(self, jobs: list[Job]) -> list[Job]:
        """Making a cache shows how the server counts, which can raise the worst case since the plan was made."""
        kept, held = [], 0.0
        for job in jobs:
            if batch_plan.fits(job, self._provider, self._meter, held):
                kept.append(job)
                held += batch_plan.held(job, self._provider, self._meter)
        return kept

    def _upload(self, jobs: list[Job], shared: Round, caches: dict[str, str], token: str) -> tuple[str, list[Job]]:
        """The file's name, and its jobs. If rows are heavier than planned, the last ones wait for a later file."""
        if not jobs:
            return "", []
        folder = self._context.store.folder  # not the temporary folder, which is often held in memory
        try:
            with tempfile.TemporaryFile(dir=folder) as file:
                written: list[Job] = []
                for job in jobs:
                    row = json.dumps(self._service.row(job, shared.shares[job.key], caches.get(job.key))).encode()
                    if written and file.tell() + len(row) > self._service.file_bytes:
                        break
                    file.write(row + b"\n")
                    written.append(job)

                def upload() -> str:
                    file.seek(0)
                    return self._service.upload(file, token)

                return self._ask(upload), written
        except OSError as error:
            raise EgoqaError(f"{folder}: cannot write the batch file: {error.strerror or error}") from None

    def _create(self, ticket: Ticket) -> str:
        unsure = False

        def create() -> str:
            nonlocal unsure
            # An attempt that failed may have started the job all the same.
            if unsure and (name := self._find(ticket)):
                return name
            try:
                return self._service.create(ticket.file, ticket.token)
            except Fault as fault:
                if fault.kind is Kind.RATE and fault.delay is None and not unsure:  # waiting would not make it fit
                    self._rejected(ticket, self._scrubber.message(fault))
                    raise _QueueFull from None
                unsure = unsure or not 400 <= (fault.status or 0) < 500 or fault.kind is Kind.BUSY
                raise

        try:
            return self._ask(create)
        except Fault:
            if not unsure:
                self._clear(ticket, unanswered=True)
            raise

    def _wait(self) -> Results[None]:
        pause, shown = FIRST_POLL, dict[str, str]()
        while True:
            for ticket in list(self._open.values()):
                status = self._status(ticket)
                if shown.get(ticket.token) != status.text:
                    shown[ticket.token] = status.text
                    self._context.notify(f"Batch {ticket.name}: {self._scrubber.message(status.text)}")
                change = self._service.caches.end if status.done else self._service.caches.tend
                current = replace(ticket, caches=list(map(change, ticket.caches)), missed=False)
                if current != ticket:
                    ticket = self._open[ticket.token] = self._tickets.put(current)
                if status.queue_full:
                    self._meter.budget.charge(-self._open.pop(ticket.token).worst)
                    self._rejected(ticket, self._scrubber.message(status.text))
                elif status.done:
                    yield from self._collect(ticket, status)
            if not self._open:
                return
            time.sleep(pause)
            pause = min(pause * 1.5, LONGEST_POLL)

    def _status(self, ticket: Ticket) -> Status:
        try:
            return self._ask(lambda: self._service.status(str(ticket.name)))
        except Fault as fault:
            if fault.status not in (403, 404):
                raise
        if ticket.missed:
            return Status(True, "no longer at the service")
        # More often the wrong key than a lost job, and submitting again would pay twice.
        self._tickets.put(replace(self._open.pop(ticket.token), missed=True))
        advice = "Use the key that submitted it. If the next run cannot find it either, its calls count as failed"
        raise stopped(self._provider.spec, f"the service does not know batch {ticket.name}. {advice}")

    def _collect(self, ticket: Ticket, status: Status) -> Results[None]:
        outcomes = self._results.outcomes(ticket, status, self._wanted)
        again = self._refused_behind_caches(ticket, outcomes)
        jobs = [self._wanted.pop(key) for key in ticket.keys if key in self._wanted and key not in again]
        yield self._results.billed(ticket, jobs, outcomes)
        del self._open[ticket.token]
        # A run of fewer questions leaves the other answers for a later one.
        taken = {job.key for job in jobs}
        answered = (key for key, outcome in outcomes.items() if isinstance(outcome, Response) and key not in taken)
        if left := [key for key in answered if self._context.store.get(key) is None]:
            caches = [cache for cache in ticket.caches if payer(cache, outcomes) in left]
            self._tickets.put(replace(ticket, keys=left, caches=caches))
        else:
            self._clear(ticket, unanswered=not any(isinstance(one, Response) for one in outcomes.values()))

    def _refused_behind_caches(self, ticket: Ticket, outcomes: Outcomes) -> set[str]:
        """The rows to submit again without a cache. If no cache was of any use, later jobs get none either."""
        refused = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, RefusedBehindCache)}
        if refused:
            used = any(isinstance(outcomes.get(key), Response) for cache in ticket.caches for key in cache["keys"])
            self._uncached.update(refused if used else self._wanted)
            cause = next(iter(refused.values())).message
            self._context.notify(f"Submitting {counted(len(refused), 'call')} again without a context cache: {cause}")
        return set(refused)

    def _end(self, caches: list[Json], unanswered: bool) -> None:
        """`unanswered` caches have no reply to carry their charges."""
        for cache in map(self._service.caches.end, caches):
            if unanswered:
                self._charges.unanswered(self._service.caches.usage(cache))

    def _clear(self, ticket: Ticket, unanswered: bool) -> None:
        self._end(ticket.caches, unanswered)
        self._tickets.drop(ticket)
        if ticket.file:
            with suppress(Fault):  # it costs nothing, and expires by itself
                self._service.discard(ticket.file)

    def _ask(self, attempt: Callable[[], T]) -> T:
        return self._retrier.call(attempt)
