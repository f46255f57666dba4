"""Runs calls side by side, and decides when to stop."""

import queue
import threading
import time
from collections.abc import Callable, Generator

from egoqa.errors import EgoqaError, Stopped
from egoqa.harness.core.chat import Response
from egoqa.harness.core.plural import counted
from egoqa.harness.models.base import Context, Failure, Job, Result
from egoqa.harness.models.hosted.call_queue import CallQueue
from egoqa.harness.models.hosted.faults import Fault, Kind
from egoqa.harness.models.hosted.meter import Unaffordable
from egoqa.harness.models.hosted.retry import Cancelled
from egoqa.harness.models.hosted.secrets import Scrubber
from egoqa.harness.models.hosted.signals import deferred_signals
from egoqa.harness.money.budget import Budget
from egoqa.harness.money.spending import GO_ON

RESUME = "Finished calls are kept, and the same command resumes the run."
BYTES_IN_FLIGHT = 96 << 20  # the SDKs hold several copies of each request
GRACE_SECONDS = 25.0  # for the calls in flight after a signal. Slurm kills a job 30 s after its SIGTERM
_SUSPICIOUS = 3  # failures in a row, after which calls are drawn from all over the run
_HOPELESS = 8  # refusals of such calls in a row; one that used up its retries counts for half of this

_Outcome = tuple[Job, Response | BaseException]
Finish = Callable[[Job, Response], Response]


def stopped(model: object, cause: str) -> Stopped:
    return Stopped(f"{model}: {cause.rstrip('.')}. {RESUME}")


def over_budget(budget: Budget, left: int, cheapest: float) -> Stopped:
    if not budget.firm:
        return Stopped(
            f"${budget.spent:,.2f} is spent, and the {counted(left, 'call')} left would cost more than remains of the "
            f"${budget.limit:,.2f} that this command may spend. {RESUME} {GO_ON} or --budget USD"
        )
    return Stopped(
        f"the budget of ${budget.limit:g} is reached: up to ${budget.spent:.4f} is spent, and the cheapest of the "
        f"{counted(left, 'call')} left could cost ${cheapest:.4f} (for answers, --max-tokens lowers that). "
        f"{RESUME} Each invocation has its own --budget."
    )


class CallPool:
    def __init__(
        self,
        model: str,
        call: Callable[[Job], Response],
        weight: Callable[[Job], int],
        stop: threading.Event,
        scrubber: Scrubber,
        context: Context,
    ) -> None:
        self._model, self._call, self._weight = model, call, weight
        self._stop, self._scrubber, self._context = stop, scrubber, context
        self._outcomes: queue.SimpleQueue[_Outcome | None] = queue.SimpleQueue()  # None for a signal
        self._deadline: float | None = None
        self._error: BaseException | None = None
        self._unaffordable: list[float] = []
        self._streak = self._doubt = 0
        self._probes: set[str] = set()

    def run(self, schedule: CallQueue, workers: int, finish: Finish) -> Generator[list[Result], None, None]:
        """A call starts only once the caller has stored an earlier one, so a kill loses at most `workers`."""
        with deferred_signals(lambda: self._outcomes.put(None)):
            yield from self._run(schedule, workers, finish)
        if self._error:
            raise self._error
        if self._unaffordable:
            raise over_budget(self._context.budget, len(self._unaffordable), min(self._unaffordable))

    def _run(self, schedule: CallQueue, workers: int, finish: Finish) -> Generator[list[Result], None, None]:
        running = weight = 0
        try:
            while True:
                while running < workers and weight < BYTES_IN_FLIGHT and (job := self._next(schedule)):
                    running, weight = running + 1, weight + self._weight(job)
                    # A daemon, so that a second Ctrl-C need not wait for a reply.
                    threading.Thread(target=self._work, args=(job,), daemon=True).start()
                if not running or (outcomes := self._wait(running)) is None:
                    return
                results: list[Result] = []
                for job, outcome in outcomes:
                    running, weight = running - 1, weight - self._weight(job)
                    schedule.finished(job)
                    if (result := self._judge(job, outcome)) is not None:
                        results.append((job, finish(job, result) if isinstance(result, Response) else result))
                if results:
                    yield results
        finally:
            if running:
                self._stop.set()

    def _wait(self, running: int) -> list[_Outcome] | None:
        """What has come in. None if a signal has come, and the calls in flight have had their time."""
        try:
            patience = None if self._deadline is None else max(self._deadline - time.monotonic(), 0)
            found = [self._outcomes.get(timeout=patience)]
        except queue.Empty:
            return None
        found += [self._outcomes.get() for _ in range(self._outcomes.qsize())]
        if None in found and self._deadline is None:
            self._deadline = time.monotonic() + GRACE_SECONDS
            self._stop.set()
            wait = f"up to {GRACE_SECONDS:.0f} s for {counted(running, 'call')} in flight"
            self._context.notify(f"Stopping. Waiting {wait}; Ctrl-C stops without them.")
        return [outcome for outcome in found if outcome]

    def _next(self, schedule: CallQueue) -> Job | None:
        if self._stop.is_set():
            return None
        if self._streak < _SUSPICIOUS:
            return schedule.next()
        if job := schedule.any():
            self._probes.add(job.key)
        return job

    def _work(self, job: Job) -> None:
        try:
            self._outcomes.put((job, self._call(job)))
        except BaseException as error:
            if isinstance(error, Fault) and error.kind is Kind.FATAL:
                self._stop.set()  # at once, not when the caller has finished storing
            self._outcomes.put((job, error))

    def _judge(self, job: Job, outcome: Response | BaseException) -> Response | Failure | None:
        """None for a call that is left to the next run."""
        if isinstance(outcome, Response):
            self._streak = self._doubt = 0
            return outcome
        if isinstance(outcome, Fault):
            return self._failed(job, outcome)
        if isinstance(outcome, Unaffordable):
            self._unaffordable.append(outcome.amount)
        elif isinstance(outcome, EgoqaError) and not isinstance(outcome, Stopped):
            return Failure(str(outcome))  # a frame that has become unreadable
        elif not isinstance(outcome, Cancelled):
            self._halt(outcome)
        return None

    def _failed(self, job: Job, fault: Fault) -> Failure | None:
        message = self._scrubber.message(fault)
        if fault.kind in (Kind.FATAL, Kind.UNREACHABLE, Kind.RATE):  # none of them is about this request
            advice = "; lower --rpm or --concurrency" if fault.kind is Kind.RATE else ""
            self._halt(stopped(self._model, message + advice))
            return None
        self._streak += 1
        if job.key in self._probes:
            self._doubt += 1 if fault.kind is Kind.REFUSED else _HOPELESS // 2
        if self._doubt >= _HOPELESS:
            self._halt(stopped(self._model, f"{self._streak} calls in a row have failed, the last with: {message}"))
        return Failure(message)

    def _halt(self, error: BaseException) -> None:
        self._error = self._error or error
        self._stop.set()
