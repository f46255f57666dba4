"""A hosted back end: batch jobs first, then ordinary calls through the pool."""

import time
from abc import abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Request, Response, say
from egoqa.harness.models.base import Backend, Context, Job, Result
from egoqa.harness.models.hosted.batch.jobs import BatchJobs
from egoqa.harness.models.hosted.batch.service import BatchService
from egoqa.harness.models.hosted.content import Encoder
from egoqa.harness.models.hosted.faults import Fault, Kind
from egoqa.harness.models.hosted.meter import Meter
from egoqa.harness.models.hosted.pool import CallPool, CallQueue
from egoqa.harness.models.hosted.provider import Hosted
from egoqa.harness.models.hosted.request_size import RequestSize, first_frame
from egoqa.harness.models.hosted.retry import Retrier
from egoqa.harness.models.hosted.secrets import Scrubber
from egoqa.harness.models.hosted.sharing import Round, Share
from egoqa.harness.models.same_weights import keep_revision_private
from egoqa.harness.money.spending import Unaffordable

Send = Callable[[], Response]

_FLEX_TIMEOUT = 1200.0  # the tier may keep a call waiting for a quarter of an hour


class HostedBackend(Backend):
    """A subclass encodes and sends one request. This adds the order, the retries, the budget and the batch jobs."""

    def __init__(self, provider: Hosted, context: Context, key: str | None) -> None:
        self.provider, self.spec, self.context = provider, provider.spec, context
        keep_revision_private(provider, context)
        self.scrubber = Scrubber((key, *provider.endpoint.secrets))
        self.retrier = Retrier(self.spec.rpm, context.notify)
        self.meter = Meter(provider, context)
        self.planner = provider.planner(context.prices)
        self.encoder = Encoder(provider, self._uploaded, context.frames)
        self.round = Round()
        self._uploading = True

    @abstractmethod
    def prepare(self, job: Job, share: Share, timeout: float) -> Send:
        """Encode the request, and return what sends it once. That raises a Fault unless it gets an answer."""

    @abstractmethod
    def batch_service(self) -> BatchService | None: ...

    def upload(self, frame: bytes) -> str:
        """One try at uploading a JPEG, for a model whose facts say that it takes `uploads`. Raises a Fault."""
        raise Fault(Kind.REFUSED, "this service takes no uploads")

    def complete(self, jobs: Sequence[Job]) -> Generator[list[Result], None, None]:
        self.retrier.stop.clear()
        try:
            if self.context.spending.firm:
                self.meter.price()
                self._measure(jobs)
            if service := self.batch_service():
                batches = BatchJobs(service, self.provider, self.context, self.retrier, self.meter, self.scrubber)
                jobs = yield from batches.run(jobs)
            yield from self.call_all(jobs, self.planner.plan(jobs))
        finally:
            self.meter.end_round()

    def call_all(self, jobs: Sequence[Job], plan: Round) -> Generator[list[Result], None, None]:
        self.round, workers = plan, self.spec.concurrency
        pool = CallPool(str(self.spec), self.call, self.weight, self.retrier.stop, self.scrubber, self.context)
        yield from pool.run(CallQueue(jobs, plan, lookahead=2 * (workers - 1)), workers, self.finish)

    def weight(self, job: Job) -> int:
        """About how many bytes the call holds while it is in flight."""
        return self.provider.size(job.request).bytes

    def finish(self, job: Job, response: Response) -> Response:
        """Called for one response at a time, in the order in which they are stored."""
        share = self.round.shares[job.key]
        return self.meter.with_payer(job, self.meter.charged(job, response, self.caches_due(share)), share)

    def caches_due(self, share: Share) -> list[str]:
        """The names of the context caches whose charges the next reply with this share is to carry."""
        return []

    def call(self, job: Job) -> Response:
        share = self.round.shares.get(job.key, Share())
        return self.retried(job, lambda timeout: self.attempt(job, share, timeout))

    def attempt(self, job: Job, share: Share, timeout: float) -> Response:
        return self.paid(job, lambda: self.prepare(job, share, timeout))

    def retried(self, job: Job, attempt: Callable[[float], Response]) -> Response:
        """`attempt` is given its timeout."""
        timeout = max(self.spec.timeout, _FLEX_TIMEOUT) if self.provider.flex else self.spec.timeout

        def once() -> Response:
            nonlocal timeout
            try:
                return attempt(timeout)
            except Fault as fault:
                if fault.status == 504:  # Gemini takes our timeout as its own deadline
                    timeout *= 2
                if fault.bad_key and not self.provider.key_names():
                    advice = "Name the variable that holds this server's key with --api-key-env"
                    raise Fault(Kind.FATAL, f"{advice}: {fault}") from None
                raise

        return self.scrubber.response(self.retrier.call(once))

    def paid(self, job: Job, prepare: Callable[[], Send], counting: bool = False) -> Response:
        """Send within the budget and the pace. A call that is only for `counting` says nothing of replies' lengths."""
        with self.meter.hold(job, demand := self.meter.demand(job)):
            send = prepare()
            self.retrier.wait_turn()
            # Dated when it was sent, so that it costs what was reserved even if prices change at midnight.
            date, start = datetime.now(UTC).isoformat(timespec="seconds"), time.monotonic()
            response = replace(send(), date=date)
            self.meter.bill(job, demand, response, answered=not counting)
        return replace(response, latency=round(time.monotonic() - start, 3))

    def count(self, job: Job, request: Request) -> int:
        """The server's count of a prompt, from a call for one token, which is billed with the job. 0 if it has none."""
        try:
            return self._count(job, replace(request, decoding=replace(request.decoding, max_tokens=1, choices=None)))
        except Fault as fault:
            if fault.kind is not Kind.REFUSED:
                raise
        return self._count(job, request)  # some servers refuse a limit that leaves no room to think

    def _count(self, job: Job, request: Request) -> int:
        probe = replace(job, request=request)

        def attempt(timeout: float) -> Response:
            try:
                return self.paid(probe, lambda: self.prepare(probe, Share(), timeout), counting=True)
            except Fault as fault:
                if fault.kind is Kind.NO_ANSWER and fault.usage:  # one token may well be too few for any output
                    return Response("", fault.usage)
                raise

        return self.retried(probe, attempt).usage.input

    def _measure(self, jobs: Sequence[Job]) -> None:
        """Where a first call might not fit the budget if frames cost far more than we think, one frame goes ahead."""
        largest: dict[int, tuple[RequestSize, Job]] = {}
        for job in jobs:
            size = self.provider.size(job.request)
            if size.images > 1 and size.images > largest.get(size.shape, (RequestSize(), job))[0].images:
                largest[size.shape] = size, job
        for size, job in largest.values():
            if self.meter.could_overshoot(size):
                request = Request((say("user", first_frame(job.request), "Hello."),), job.request.decoding)
                # The call itself will meet the same obstacle, and name it.
                with suppress(Fault, Unaffordable, EgoqaError):
                    self.meter.learn_frame(size, self.count(job, request))

    def _uploaded(self, frame: bytes) -> str | None:
        try:
            return self.retrier.call(lambda: self.upload(frame)) if self._uploading else None
        except Fault as fault:
            if self._uploading:
                self._uploading = False
                self.context.notify(f"Frames go with each request, as an upload failed: {self.scrubber.message(fault)}")
            return None

    def close(self) -> None:
        self.retrier.stop.set()
