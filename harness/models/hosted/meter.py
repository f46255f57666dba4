"""What a call may cost, held against the budget until its real cost is known."""

import math
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from statistics import median_low

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Usage
from egoqa.harness.models.hosted.faults import Fault
from egoqa.harness.models.hosted.request_size import RequestSize
from egoqa.harness.money.budget import Budget
from egoqa.harness.money.prices import FREE, MILLION, Price, PriceBook

MARGIN = 1.25  # over our own count of the input
_DEAREST_FRAME = 40_000  # tokens. No model that we know of bills more: gpt-4o-mini has 36,835 for 720p
_RECENT = 50  # calls, by which an allowance judges the next
_MOST_OVER = 1.0  # dollars
_USUAL_OUTPUT = 400  # tokens, where no reply has said how many it had


class Unaffordable(Exception):
    def __init__(self, amount: float) -> None:
        self.amount = amount


@dataclass
class Bill:
    """What a held call turned out to cost. None where that is not known."""

    dollars: float | None = None


@dataclass(frozen=True)
class _Seen:
    """How a server counts one shape of request."""

    ratio: float = 1.0  # its input count over ours, at most
    floor: int = 0  # the largest count that our margin did not cover
    output: int = 0  # the longest output, for a server that ignores the limit
    answered: bool = False  # not only counted
    frame: int = 0  # its count for a prompt of one frame


class Meter:
    """Servers count tokens in their own ways, so under a firm budget the first call of each shape goes alone.

    An allowance holds only the share of a worst case that the recent calls have cost.
    """

    def __init__(self, budget: Budget, prices: PriceBook, model: str, documented: bool) -> None:
        """`documented` is for a service whose vendor says how it counts tokens."""
        self.budget, self._prices, self.documented = budget, prices, documented
        self.limited = budget.firm
        self._counting = budget.firm or (budget.limit is not None and prices.price(model) not in (None, FREE))
        # By output limit: the shares of their worst cases that calls have cost, and how many were of this round.
        self._shares: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self._in_round: Counter[int] = Counter()
        self._model = model
        self._seen: dict[int, _Seen] = {}
        self._first = threading.Lock()
        self._lock = threading.Lock()

    def price(self, day: str | None = None) -> Price:
        if (price := self._prices.price(self._model, day)) is None:
            raise EgoqaError(f"--budget needs the price of {self._model}; give it with --prices FILE")
        return price

    def measured(self, size: RequestSize) -> bool:
        return not self.limited or self._seen.get(size.shape, _Seen()).answered

    def most_input(self, size: RequestSize) -> int:
        seen = self._seen.get(size.shape, _Seen())
        by_frames = size.text_tokens + size.images * seen.frame
        return math.ceil(max(max(size.tokens * seen.ratio, by_frames) * MARGIN, seen.floor))

    def could_overshoot(self, size: RequestSize) -> bool:
        """Whether such a call would pass the budget on a server that counts frames as dearly as any does."""
        return size.shape not in self._seen and not self.budget.fits(self.worst(_dearest(size), 0))

    def learn_frame(self, size: RequestSize, tokens: int) -> None:
        with self._lock:
            self._seen[size.shape] = _Seen(frame=tokens)

    def worst(self, size: RequestSize, output: int, batch: bool = False) -> float:
        """With no cache hit and all the output that is allowed."""
        if not self._counting:
            return 0.0
        tokens = self.most_input(size)
        output = output and max(output, self._seen.get(size.shape, _Seen()).output)
        rates = self.price().rates(tokens, batch)
        return (tokens * max(rates.input, rates.write) + output * rates.output) / MILLION

    def begin_round(self) -> None:
        """Its calls may be of another kind, such as answers after a dialogue."""
        self._in_round = Counter()

    def held(self, size: RequestSize, output: int, batch: bool = False) -> float:
        """What to set aside for a call while it is in flight."""
        worst = self.worst(size, output, batch)
        if self.limited:
            return worst
        if size.shape not in self._seen and not self.documented:
            return self.worst(_dearest(size), output, batch)
        # After n calls, the next is dearer than all of them about once in n + 1 times.
        with self._lock:
            share = min(1.0, max(self._shares[output], default=0.0) + 1 / (self._in_round[output] + 1))
        # Even if all the calls in flight cost their worst, they must not go far past the allowance.
        left = max(0.0, (self.budget.limit or 0.0) - self.budget.spent)
        return worst * (share if batch else max(share, left / (left + _MOST_OVER)))

    def likely(self, size: RequestSize, output: int, batch: bool = False) -> float:
        """What must be left of an allowance for this call. Before any call has been priced, that is nothing."""
        with self._lock:
            return self.worst(size, output, batch) * median_low(self._shares[output] or [0.0])

    def affords(self, size: RequestSize, output: int, before: float) -> bool:
        """Whether a row fits into a batch job whose other rows hold `before`. An allowance lets one row go alone."""
        if not self._counting or self.budget.fits(before + self.held(size, output, batch=True)):
            return True
        return not (self.limited or before) and self.budget.is_left(self.likely(size, output, batch=True))

    def spent(self, size: RequestSize, output: int, dollars: float | None, batch: bool = False) -> float:
        """What to count for a call that has ended, whose cost may be unknown. A known one informs later holds."""
        worst = self.worst(size, output, batch)
        if dollars is None and self.limited:
            return worst
        if dollars is None:
            return self.likely(size, output, batch) or self.worst(size, min(output, _USUAL_OUTPUT), batch)
        if dollars and worst:
            with self._lock:
                self._shares[output].append(dollars / worst)
                self._in_round[output] += 1
        return dollars

    def cost(self, usage: Usage, batch: bool = False, day: str | None = None) -> float | None:
        if not self._counting:
            return 0.0
        cost = self.price(day).cost(usage, batch)
        return cost.total if cost else None

    def learn(self, size: RequestSize, usage: Usage, answered: bool = True) -> None:
        with self._lock:
            seen = self._seen.get(size.shape, _Seen())
            self._seen[size.shape] = _Seen(
                max(seen.ratio, usage.input / max(size.tokens, 1)),
                max(seen.floor, usage.input if usage.input > size.tokens * MARGIN else 0),
                max(seen.output, usage.output + usage.thinking),
                seen.answered or answered,
                seen.frame,
            )

    @contextmanager
    def hold(self, size: RequestSize, output: int, extra: float = 0.0) -> Iterator[Bill]:
        """Around one attempt. Raises Unaffordable if it cannot fit even when the calls in flight have ended."""
        if not self._counting:
            yield Bill()
            return
        with ExitStack() as alone:
            if not self.measured(size):
                alone.enter_context(self._first)
                if self.measured(size):
                    alone.close()
            amount = self._reserve(size, output, extra)
            bill = Bill()
            try:
                yield bill
            except Exception as error:
                if isinstance(error, Fault) and error.usage:
                    self.learn(size, error.usage, answered=False)
                    bill.dollars = self.cost(error.usage)
                elif not (isinstance(error, Fault) and error.maybe_billed):
                    bill.dollars = 0.0
                raise
            finally:
                cost = self.spent(size, output, bill.dollars)
                self.budget.settle(amount, amount if self.limited and bill.dollars is None else cost)

    def _reserve(self, size: RequestSize, output: int, extra: float) -> float:
        worst = self.worst(size, output) + extra
        if self.limited:
            held = worst if self.budget.reserve(worst) else None
        else:
            held = self.budget.admit(lambda: self.held(size, output) + extra, lambda: self.likely(size, output))
        if held is None:
            raise Unaffordable(worst)
        return held


def _dearest(size: RequestSize) -> RequestSize:
    return replace(size, image_tokens=size.images * _DEAREST_FRAME)
