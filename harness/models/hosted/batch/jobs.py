"""Batch jobs: submitted once, polled, and collected by whichever process next needs their answers."""

import json
import math
import tempfile
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Decoding, Response
from egoqa.harness.core.plural import counted
from egoqa.harness.models.base import Context, Failure, Job, Result
from egoqa.harness.models.hosted.batch.service import BatchService, BatchState
from egoqa.harness.models.hosted.faults import Fault, Kind
from egoqa.harness.models.hosted.meter import Meter
from egoqa.harness.models.hosted.pool import over_budget, stopped
from egoqa.harness.models.hosted.provider import Hosted
from egoqa.harness.models.hosted.retry import Retrier
from egoqa.harness.models.hosted.secrets import Scrubber
from egoqa.harness.models.hosted.sharing import Round
from egoqa.harness.models.hosted.tickets import BatchCache, Ticket, Tickets

Outcomes = dict[str, Response | Failure]

FIRST_POLL = 0.5
LONGEST_POLL = 60.0
_AMPLE = 4  # with this many times the worst case to spare, a server's own count needs no trial


class _QueueFull(Exception):
    """The service rejected a job, because the account may not queue so many tokens."""


class _RefusedBehindCache(Failure):
    """A row that the service may take without its context cache."""


@dataclass
class _Parcel:
    jobs: list[Job] = field(default_factory=list)
    bytes: int = 0
    tokens: int = 0


class BatchJobs:
    def __init__(
        self,
        service: BatchService,
        provider: Hosted,
        context: Context,
        retrier: Retrier,
        meter: Meter,
        scrubber: Scrubber,
    ) -> None:
        self._service, self._provider, self._context = service, provider, context
        self._retrier, self._meter, self._scrubber = retrier, meter, scrubber
        self._tickets = Tickets(context.store, context.identity)
        self._wanted: dict[str, Job] = {}
        self._open: dict[str, Ticket] = {}
        self._uncached: set[str] = set()  # the keys of rows that go without a context cache
        self._ahead: dict[str, int] = {}  # by ticket, the tokens that we had queued when it was submitted

    def run(self, jobs: Sequence[Job]) -> Generator[list[Result], None, list[Job]]:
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
            for cache in (cache for ticket in self._tickets.all() for cache in ticket.caches):
                self._meter.spending.defer(cache.name)  # it is billed with its job, to whoever collects that
            if self._open:
                names = ", ".join(str(ticket.name) for ticket in self._open.values())
                self._context.notify(f"Batch {names} is left at the service. The same command collects it.")
        if left := [job for job in self._wanted.values() if self._provider.batched(job)]:
            cheapest = min(map(self._held, left))
            raise over_budget(self._meter.spending, len(left), cheapest)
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
        parcels = self._parcels(new, largest)
        if parcels and (later := len(new) - sum(len(parcel.jobs) for parcel in parcels)):
            spending = self._meter.spending
            why = "To hold the budget" if spending.firm else f"To stay within ${spending.limit:,.2f} without --yes"
            self._context.notify(f"{why}, a later batch takes {counted(later, 'call')}.")
        for parcel in parcels:
            if self._open and self._queued() + parcel.tokens > queue:
                return
            self._submit(parcel.jobs)

    def _parcels(self, jobs: Sequence[Job], most_tokens: float) -> list[_Parcel]:
        """What the budget allows now. The rest must wait until these have cost less than they hold."""
        meter, shared = self._meter, self._shared(jobs)
        rows = {job.key: meter.demand(job, batch=True) for job in jobs}
        held = {key: meter.held(row) for key, row in rows.items()}
        unmeasured = [job for job in jobs if not meter.measured(rows[job.key].size)]
        if unmeasured and not meter.spending.fits(_AMPLE * sum(held.values())):
            trial = min(unmeasured, key=lambda job: held[job.key])
            if meter.spending.fits(held[trial.key]):
                return [_Parcel([trial])]
            jobs = [job for job in jobs if meter.measured(rows[job.key].size)]
        parcels, total = [_Parcel()], 0.0
        for group in shared.by_prefix(jobs):
            share = shared.shares[group[0].key]
            cache = self._service.cache_cost(share)
            if cache is not None and not meter.spending.fits(total + cache + held[group[0].key]):
                cache = None
            total += cache or 0.0
            spared = share.context.size.bytes if share.context and cache is not None else 0
            # A prefix whose calls are in two jobs is paid for twice.
            together = sum(rows[job.key].size.tokens for job in group)
            if share.longest and together <= most_tokens < parcels[-1].tokens + together:
                parcels.append(_Parcel())
            for job in group:
                if not meter.affords(rows[job.key], total):
                    continue
                total += held[job.key]
                size, last = rows[job.key].size, parcels[-1]
                too_heavy = last.bytes + size.bytes - spared > self._service.file_bytes
                if too_heavy or len(last.jobs) >= self._service.file_rows or last.tokens + size.tokens > most_tokens:
                    parcels.append(last := _Parcel())
                last.jobs.append(job)
                last.bytes, last.tokens = last.bytes + size.bytes - spared, last.tokens + size.tokens
        return [parcel for parcel in parcels if parcel.jobs]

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
        self._clear(ticket)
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
            if (name := self._retrier.call(lambda: self._find(ticket))) is None:
                self._clear(ticket)
                return
            ticket = self._tickets.put(replace(ticket, name=name))
        jobs = [self._wanted[key] for key in ticket.keys if key in self._wanted]
        self._hold(ticket, jobs)
        self._context.notify(
            f"Collecting {counted(len(jobs), 'call')} from batch {ticket.name}, submitted {ticket.date}."
        )

    def _hold(self, ticket: Ticket, jobs: Sequence[Job]) -> None:
        self._open[ticket.token] = ticket = replace(ticket, worst=sum(map(self._held, jobs)))
        self._meter.restate(ticket.token, ticket.worst)

    def _held(self, job: Job) -> float:
        return self._meter.held(self._meter.demand(job, batch=True))

    def _release(self, ticket: Ticket) -> None:
        self._meter.restate(self._open.pop(ticket.token).token, 0.0)

    def _submit(self, jobs: list[Job]) -> None:
        token, shared = f"egoqa-{uuid.uuid4().hex}", self._shared(jobs)
        self._ahead[token] = self._queued()
        caches: list[BatchCache] = []
        try:
            for group in shared.by_prefix(jobs):
                if cache := self._service.make_cache(group, shared.shares[group[0].key]):
                    caches.append(cache)
            names = {key: cache.name for cache in caches for key in cache.keys}
            file, jobs = self._upload(self._affordable(jobs), shared, names, token)
            date = datetime.now(UTC).isoformat(timespec="seconds")
            ticket = Ticket(token, [job.key for job in jobs], date, 0.0, file, caches=caches)
            if jobs:
                self._tickets.put(ticket)
        except BaseException:
            for cache in caches:
                self._service.end_cache(cache)
            raise
        if not jobs:
            self._clear(ticket)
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
            if self._meter.affords(self._meter.demand(job, batch=True), held):
                kept.append(job)
                held += self._held(job)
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

                return self._retrier.call(upload), written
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
            return self._retrier.call(create)
        except Fault:
            if not unsure:
                self._clear(ticket)
            raise

    def _wait(self) -> Iterator[list[Result]]:
        pause, shown = FIRST_POLL, dict[str, str]()
        while True:
            for ticket in list(self._open.values()):
                status = self._status(ticket)
                if shown.get(ticket.token) != status.text:
                    shown[ticket.token] = status.text
                    self._context.notify(f"Batch {ticket.name}: {self._scrubber.message(status.text)}")
                change = self._service.end_cache if status.done else self._service.tend_cache
                current = replace(ticket, caches=list(map(change, ticket.caches)), missed=False)
                if current != ticket:
                    ticket = self._open[ticket.token] = self._tickets.put(current)
                if status.queue_full:
                    self._release(ticket)
                    self._rejected(ticket, self._scrubber.message(status.text))
                elif status.done:
                    yield from self._collect(ticket, status)
            if not self._open:
                return
            time.sleep(pause)
            pause = min(pause * 1.5, LONGEST_POLL)

    def _status(self, ticket: Ticket) -> BatchState:
        try:
            return self._retrier.call(lambda: self._service.status(str(ticket.name)))
        except Fault as fault:
            if fault.status not in (403, 404):
                raise
        if ticket.missed:
            return BatchState(True, "no longer at the service")
        # More often the wrong key than a lost job, and submitting again would pay twice.
        self._tickets.put(replace(self._open.pop(ticket.token), missed=True))
        advice = "Use the key that submitted it. If the next run cannot find it either, its calls count as failed"
        raise stopped(self._provider.spec, f"the service does not know batch {ticket.name}. {advice}")

    def _collect(self, ticket: Ticket, status: BatchState) -> Iterator[list[Result]]:
        outcomes = self._outcomes(ticket, status)
        again = self._refused_behind_caches(ticket, outcomes)
        jobs = [self._wanted.pop(key) for key in ticket.keys if key in self._wanted and key not in again]
        self._release(ticket)
        yield self._billed(ticket, jobs, outcomes)
        # A run of fewer questions leaves the other answers for a later one.
        taken = {job.key for job in jobs}
        answered = (key for key, outcome in outcomes.items() if isinstance(outcome, Response) and key not in taken)
        if left := [key for key in answered if self._context.store.get(key) is None]:
            caches = [cache for cache in ticket.caches if _payer(cache, outcomes) in left]
            self._tickets.put(replace(ticket, keys=left, caches=caches))
        else:
            self._clear(ticket)

    def _outcomes(self, ticket: Ticket, status: BatchState) -> Outcomes:
        """Of every row, also those that this command does not want."""
        rows = {key: row for file in status.files for key, row in self._download(file).items()}
        lacking = Failure(self._scrubber.message(f"batch {ticket.name} has no result for this call ({status.text})"))
        return {
            key: self._read(rows[key], self._wanted.get(key), ticket) if key in rows else lacking for key in ticket.keys
        }

    def _download(self, file: str) -> dict[str, Json]:
        try:
            return self._retrier.call(lambda: self._service.download(file))
        except Fault as fault:
            if fault.status != 404:
                raise
            return {}  # the services keep results for some weeks only

    def _read(self, row: Json, job: Job | None, ticket: Ticket) -> Response | Failure:
        try:
            response = self._service.read(row, job.request.decoding if job else Decoding())
        except Fault as fault:
            if fault.usage and job:
                self._bill(job, Response("", fault.usage, batch=True), answered=False)
            if fault.invalid and job and any(job.key in cache.keys for cache in ticket.caches):
                return _RefusedBehindCache(self._scrubber.message(fault))
            lost = "; run again and let it wait, or use --no-context-cache" if fault.kind is Kind.CACHE_GONE else ""
            return Failure(f"batch {ticket.name}: {self._scrubber.message(fault)}{lost}")
        response = replace(response, batch=True, date=ticket.date)
        if job:
            self._bill(job, response, answered=True)
        return self._scrubber.response(response)

    def _bill(self, job: Job, response: Response, answered: bool) -> None:
        self._meter.bill(job, self._meter.demand(job, batch=True), response, answered)

    def _billed(self, ticket: Ticket, jobs: Sequence[Job], outcomes: Outcomes) -> list[Result]:
        """The jobs' results, each reply with the charges that it carries."""
        caches, shares = defaultdict(list), self._shared(jobs).shares
        for cache in ticket.caches:
            caches[_payer(cache, outcomes)].append(cache.name)
        replies = [
            (job, self._meter.charged(job, reply, caches[job.key]))
            for job in jobs
            if isinstance(reply := outcomes[job.key], Response)
        ]
        # Rows run in any order, so a prefix's first call is the one that paid for it.
        replies.sort(key=lambda pair: (-pair[1].usage.cache_created - pair[1].usage.cache_write, pair[1].usage.cached))
        # However few rows were answered, they did read their cache, so a run with all of them is priced with it.
        readers, final = Counter(shares[job.key].longest for job, _ in replies), dict(outcomes)
        for job, reply in replies:
            least = min((share := shares[job.key]).least, readers[share.longest])
            final[job.key] = self._meter.with_payer(job, reply, replace(share, least=least))
        return [(job, final[job.key]) for job in jobs]

    def _refused_behind_caches(self, ticket: Ticket, outcomes: Outcomes) -> set[str]:
        """The rows to submit again without a cache. If no cache was of any use, later jobs get none either."""
        refused = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, _RefusedBehindCache)}
        if refused:
            used = any(isinstance(outcomes.get(key), Response) for cache in ticket.caches for key in cache.keys)
            self._uncached.update(refused if used else self._wanted)
            cause = next(iter(refused.values())).message
            self._context.notify(f"Submitting {counted(len(refused), 'call')} again without a context cache: {cause}")
        return set(refused)

    def _clear(self, ticket: Ticket) -> None:
        for cache in ticket.caches:
            self._service.end_cache(cache)
        self._tickets.drop(ticket)
        if ticket.file:
            with suppress(Fault):  # it costs nothing, and expires by itself
                self._service.discard(ticket.file)


def _payer(cache: BatchCache, outcomes: Outcomes) -> str | None:
    """The row that carries a cache's charges: its first answer, else the job's first."""
    return next((key for key in (*cache.keys, *outcomes) if isinstance(outcomes.get(key), Response)), None)
