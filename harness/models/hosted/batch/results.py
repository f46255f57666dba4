"""Reading a finished batch job's rows, and putting what it cost on them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Decoding, Response
from egoqa.harness.models.base import Failure, Job, Result
from egoqa.harness.models.hosted.batch.service import BatchService, Status
from egoqa.harness.models.hosted.charges import Charges, with_cache_charges
from egoqa.harness.models.hosted.faults import Fault, Kind
from egoqa.harness.models.hosted.meter import Meter
from egoqa.harness.models.hosted.provider import Hosted
from egoqa.harness.models.hosted.retry import Retrier
from egoqa.harness.models.hosted.secrets import Scrubber
from egoqa.harness.models.hosted.sharing import Round
from egoqa.harness.models.hosted.tickets import Ticket

Outcomes = dict[str, Response | Failure]


class RefusedBehindCache(Failure):
    """A row that the service may take without its context cache."""


@dataclass(frozen=True)
class BatchResults:
    service: BatchService
    provider: Hosted
    retrier: Retrier
    meter: Meter
    charges: Charges
    scrubber: Scrubber
    shared: Callable[[Sequence[Job]], Round]  # the prefixes that these jobs share

    def outcomes(self, ticket: Ticket, status: Status, wanted: Mapping[str, Job]) -> Outcomes:
        """Of every row, also those that this command does not want."""
        rows: dict[str, Json] = {}
        for file in status.files:
            rows |= self._download(file)
        return {key: self._outcome(wanted.get(key), rows.get(key), ticket, status) for key in ticket.keys}

    def billed(self, ticket: Ticket, jobs: Sequence[Job], outcomes: Outcomes) -> list[Result]:
        """The jobs' results with their charges. In the budget, their cost replaces the ticket's worst case."""
        self._settle(ticket, [(job, outcomes[job.key]) for job in jobs])
        return self._charged([(job, self._with_caches(job.key, outcomes, ticket)) for job in jobs])

    def _download(self, file: str) -> dict[str, Json]:
        try:
            return self.retrier.call(lambda: dict(self.service.download(file)))
        except Fault as fault:
            if fault.status != 404:
                raise
            return {}  # the services keep results for some weeks only

    def _outcome(self, job: Job | None, row: Json | None, ticket: Ticket, status: Status) -> Response | Failure:
        if row is None:
            return Failure(self.scrubber.message(f"batch {ticket.name} has no result for this call ({status.text})"))
        decoding = job.request.decoding if job else Decoding()
        try:
            return self.scrubber.response(replace(self.service.read(row, decoding), batch=True, date=ticket.date))
        except Fault as fault:
            if fault.usage and job:
                self.charges.unanswered(fault.usage, batch=True)
                self.meter.budget.charge(self.meter.cost(fault.usage, batch=True) or 0.0)
            if fault.invalid and job and any(job.key in cache["keys"] for cache in ticket.caches):
                return RefusedBehindCache(self.scrubber.message(fault))
            lost = "; run again and let it wait, or use --no-context-cache" if fault.kind is Kind.CACHE_GONE else ""
            return Failure(f"batch {ticket.name}: {self.scrubber.message(fault)}{lost}")

    def _with_caches(self, key: str, outcomes: Outcomes, ticket: Ticket) -> Response | Failure:
        outcome = outcomes[key]
        for cache in ticket.caches:
            if isinstance(outcome, Response) and payer(cache, outcomes) == key:
                outcome = with_cache_charges(outcome, self.service.caches.usage(cache))
        return outcome

    def _charged(self, results: list[Result]) -> list[Result]:
        """Rows run in any order, so a prefix's first call is the one that paid for it."""
        shares = self.shared([job for job, _ in results]).shares
        answers = [(job, reply) for job, reply in results if isinstance(reply, Response)]
        answers.sort(key=lambda pair: (-pair[1].usage.cache_created - pair[1].usage.cache_write, pair[1].usage.cached))
        charged = {job.key: self.charges.added(job, reply, shares[job.key]) for job, reply in answers}
        return [(job, charged.get(job.key, reply)) for job, reply in results]

    def _settle(self, ticket: Ticket, results: list[Result]) -> None:
        spent = 0.0
        for job, outcome in results:
            if isinstance(outcome, Response):
                cost = self.meter.cost(outcome.usage, batch=True, day=outcome.date[:10])
                self.meter.learn(size := self.provider.size(job.request), outcome.usage)
                spent += self.meter.spent(size, self.provider.output_limit(job.request.decoding), cost, batch=True)
        self.meter.budget.charge(spent - ticket.worst)


def payer(cache: Json, outcomes: Outcomes) -> str | None:
    """The row that carries a cache's charges: its first answer, else the job's first."""
    return next((key for key in (*cache["keys"], *outcomes) if isinstance(outcomes.get(key), Response)), None)
