"""Runs calls side by side, in the order that prefix caches need, and decides when to stop."""

import queue
import random
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager

from egoqa.errors import EgoqaError, Stopped
from egoqa.harness.core.chat import Response
from egoqa.harness.core.plural import counted
from egoqa.harness.models.base import Context, Failure, Job, Result
from egoqa.harness.models.hosted.faults import Fault, Kind
from egoqa.harness.models.hosted.retry import Cancelled
from egoqa.harness.models.hosted.secrets import Scrubber
from egoqa.harness.models.hosted.sharing import Cut, Round
from egoqa.harness.money.spending import GO_ON, Spending, Unaffordable

RESUME = "Finished calls are kept, and the same command resumes the run."
BYTES_IN_FLIGHT = 96 << 20  # the SDKs hold several copies of each request
GRACE_SECONDS = 25.0  # for the calls in flight after a signal. Slurm kills a job 30 s after its SIGTERM
_SUSPICIOUS = 3  # failures in a row, after which calls are drawn from all over the run
_HOPELESS = 8  # refusals of such calls in a row; one that used up its retries counts for half of this
_Outcome = tuple[Job, Response | BaseException]
Finish = Callable[[Job, Response], Response]


class CallQueue:
    """The first call with a prefix goes alone, since calls that start together all miss the service's cache."""

    def __init__(self, jobs: Iterable[Job], plan: Round, lookahead: int) -> None:
        """A prefix's first call may start when at most `lookahead` other calls are waiting before it."""
        self._shares, self._lookahead = plan.shares, lookahead
        self._groups = dict(enumerate(map(deque, plan.by_prefix(jobs))))
        self._warm = set(plan.warm)
        self._warming: dict[Cut, str] = {}  # with the key of the call
        self._random = random.Random(0)

    def next(self) -> Job | None:
        """None if all that may start now has started."""
        ready, passed = None, 0
        for number, waiting in self._groups.items():
            cold = [cut for cut in self._shares[waiting[0].key].cuts if cut not in self._warm]
            if not cold and ready is None:
                ready = number
            elif cold and self._warming.keys().isdisjoint(cold):
                self._warming |= dict.fromkeys(cold, waiting[0].key)
                return self._take(number, 0)
            # A prefix that is warmed long before its turn has cooled again by then. But while the next calls all
            # wait for a first one, the workers have nothing better to do.
            passed += len(waiting) if not cold or ready is not None else 1
            if passed > self._lookahead:
                break
        return None if ready is None else self._take(ready, 0)

    def any(self) -> Job | None:
        """A job from anywhere, to tell a failing server from a stretch of requests that it cannot take."""
        if not self._groups:
            return None
        number = self._random.choice(list(self._groups))
        return self._take(number, self._random.randrange(len(self._groups[number])))

    def finished(self, job: Job) -> None:
        for cut in self._shares[job.key].cuts:
            if self._warming.get(cut) == job.key:
                del self._warming[cut]
                self._warm.add(cut)

    def _take(self, number: int, index: int) -> Job:
        waiting = self._groups[number]
        job = waiting[index]
        del waiting[index]
        if not waiting:
            del self._groups[number]
        return job


def stopped(model: object, cause: str) -> Stopped:
    return Stopped(f"{model}: {cause.rstrip('.')}. {RESUME}")


def over_budget(spending: Spending, left: int, cheapest: float) -> Stopped:
    if not spending.firm:
        return Stopped(
            f"${spending.spent:,.2f} is spent, and the {counted(left, 'call')} left would cost more than remains "
            f"of the ${spending.limit:,.2f} that this command may spend. {RESUME} {GO_ON} or --budget USD"
        )
    return Stopped(
        f"the budget of ${spending.limit:g} is reached: up to ${spending.spent:.4f} is spent, and the cheapest of the "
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
        with _deferred_signals(lambda: self._outcomes.put(None)):
            yield from self._run(schedule, workers, finish)
        if self._error:
            raise self._error
        if self._unaffordable:
            raise over_budget(self._context.spending, len(self._unaffordable), min(self._unaffordable))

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


@contextmanager
def _deferred_signals(on_signal: Callable[[], None]) -> Iterator[None]:
    """Holds back Ctrl-C and SIGTERM until work that is paid for has been stored.

    The first signal calls `on_signal`, and takes effect when the block ends. A second Ctrl-C acts at once.
    A signal for which the program has its own handler is left to that.
    """
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.getsignal(number) for number in numbers}
    usual = {n: handler for n, handler in handlers.items() if handler in (signal.default_int_handler, signal.SIG_DFL)}
    caught: list[int] = []

    def defer(number: int, frame: object) -> None:
        # SIGTERM often comes twice, once for the process and once for its group, so only Ctrl-C is let through.
        if signal.SIGINT in usual:
            signal.signal(signal.SIGINT, usual[signal.SIGINT])
        caught.append(number)
        on_signal()

    for number in usual:
        signal.signal(number, defer)
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    if caught:
        signal.raise_signal(caught[0])
