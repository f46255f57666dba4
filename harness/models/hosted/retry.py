"""The one retry policy of all hosted back ends, and the pace that their workers share."""

import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from egoqa.harness.models.hosted.faults import Fault, Kind

T = TypeVar("T")

FIRST_WAIT = 0.25
LONGEST_WAIT = 30.0
ATTEMPTS = {Kind.TIMEOUT: 3, Kind.NO_ANSWER: 4, Kind.REFUSED: 1, Kind.FATAL: 1}
USUAL_ATTEMPTS = 8
_NEVER_REACHED_ATTEMPTS = 5  # a server that has not answered once is more likely absent than restarting
_RATE_ATTEMPTS = 10  # their waits add up to over a minute, which is what most limits count by
_CROWDED_ATTEMPTS = 40  # rate limits, as long as other calls get through


class Cancelled(Exception):
    """The run has stopped before this call was sent."""


class Retrier:
    def __init__(self, rpm: float | None, notify: Callable[[str], None]) -> None:
        self.stop = threading.Event()
        self._notify = notify
        self._spacing = 60 / rpm if rpm else 0.0
        self._lock = threading.Lock()
        self._next_start = 0.0
        self._paused_until = 0.0
        self._successes = 0

    def call(self, attempt: Callable[[], T]) -> T:
        """Raises the last Fault when no attempt is left."""
        successes = self._successes
        kinds: list[Kind] = []

        def spent(state: tenacity.RetryCallState) -> bool:
            kinds.append(kind := _fault(state).kind)
            if kind is Kind.RATE:
                return kinds.count(kind) >= (_CROWDED_ATTEMPTS if self._successes > successes else _RATE_ATTEMPTS)
            if kind is Kind.UNREACHABLE and not self._successes:
                return len(kinds) >= _NEVER_REACHED_ATTEMPTS
            failed = len(kinds) - kinds.count(Kind.RATE)
            return failed >= USUAL_ATTEMPTS or kinds.count(kind) >= ATTEMPTS.get(kind, USUAL_ATTEMPTS)

        policy = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Fault), stop=spent, wait=self._wait, sleep=self._sleep, reraise=True
        )
        result = policy(attempt)
        self._successes += 1
        return result

    def wait_turn(self) -> None:
        """Call just before sending: keeps the server's pause and the limit on requests a minute."""
        while True:
            with self._lock:
                now = time.monotonic()
                wait = max(self._paused_until, self._next_start) - now
                if wait <= 0 and not self.stop.is_set():
                    self._next_start = now + self._spacing
                    return
            # The jitter keeps the workers from all coming back in the same instant.
            self._sleep(wait + (random.uniform(0, FIRST_WAIT) if self._paused_until > now else 0))

    def _wait(self, state: tenacity.RetryCallState) -> float:
        fault = _fault(state)
        wait = min(FIRST_WAIT * 2.0 ** (state.attempt_number - 1), LONGEST_WAIT) * random.uniform(0.5, 1)
        if fault.delay is not None:
            self._pause(fault.delay)
            return max(fault.delay, min(wait, 1.0))
        if fault.kind is Kind.RATE:  # limits are per minute, so short waits would only use up the attempts
            wait = min(wait * 4, LONGEST_WAIT)
        return wait

    def _pause(self, seconds: float) -> None:
        with self._lock:
            now = time.monotonic()
            fresh = self._paused_until <= now
            self._paused_until = max(self._paused_until, now + seconds)
        if fresh and seconds >= 5:
            self._notify(f"The server asks for a pause of {seconds:.0f} s. --rpm keeps a run under a rate limit.")

    def _sleep(self, seconds: float) -> None:
        if self.stop.wait(max(seconds, 0)):
            raise Cancelled


def _fault(state: tenacity.RetryCallState) -> Fault:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, Fault)
    return error
