"""One model's side of the book: what a call may cost before it is sent, and what it did cost after."""

import math
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from statistics import median_low

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Response, Sharing, Usage
from egoqa.harness.core.plural import counted
from egoqa.harness.models.base import Context, Job
from egoqa.harness.models.hosted.faults import Fault, Kind
from egoqa.harness.models.hosted.provider import Hosted
from egoqa.harness.models.hosted.request_size import RequestSize
from egoqa.harness.models.hosted.sharing import Cut, Share
from egoqa.harness.money.prices import FREE, MILLION, Price
from egoqa.harness.money.spending import NO_USAGE, Charge, with_cache

MARGIN = 1.25  # over our own count of the input
_DEAREST_FRAME = 40_000  # tokens. No model that we know of bills more: gpt-4o-mini has 36,835 for 720p
_RECENT = 50  # calls, by which an allowance judges the next
_MOST_OVER = 1.0  # dollars
_USUAL_OUTPUT = 400  # tokens, where no reply has said how many it had
_WORTH_TELLING = 0.001  # dollars


@dataclass(frozen=True)
class Demand:
    """What decides the most that a request can cost."""

    size: RequestSize
    output: int = 0  # the limit on its tokens
    batch: bool = False

    @property
    def dearest(self) -> "Demand":
        """On a server that counts frames as dearly as any does."""
        return replace(self, size=replace(self.size, image_tokens=self.size.images * _DEAREST_FRAME))


@dataclass(frozen=True)
class _Seen:
    """How a server counts one shape of request."""

    ratio: float = 1.0  # its input count over ours, at most
    floor: int = 0  # the largest count that our margin did not cover
    output: int = 0  # the longest output, for a server that ignores the limit
    answered: bool = False  # not only counted
    frame: int = 0  # its count for a prompt of one frame


class Meter:
    """Servers count tokens in their own ways, so under a firm limit the first call of each shape goes alone.

    An allowance holds only the share of a worst case that the recent calls have cost.
    """

    def __init__(self, provider: Hosted, context: Context) -> None:
        self._provider, self._context, self._model = provider, context, str(provider.spec)
        self.spending = spending = context.spending
        self._documented = provider.at_vendor and bool(provider.facts.context)  # its vendor says how it counts tokens
        self._counting = spending.firm or (
            spending.limit is not None and context.prices.price(self._model) not in (None, FREE)
        )
        # By output limit: the shares of their worst cases that calls have cost, and how many were of this round.
        self._shares: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self._in_round: Counter[int] = Counter()
        self._seen: dict[int, _Seen] = {}
        self._payers: dict[Cut, Sharing] = {}  # of this round's prefixes
        self._lost = 0  # requests of this round that got no readable reply
        self._first = threading.Lock()
        self._lock = threading.Lock()

    def demand(self, job: Job, batch: bool = False) -> Demand:
        return Demand(self._provider.size(job.request), self._provider.output_limit(job.request.decoding), batch)

    def price(self, day: str | None = None) -> Price:
        if (price := self._context.prices.price(self._model, day)) is None:
            raise EgoqaError(f"--budget needs the price of {self._model}; give it with --prices FILE")
        return price

    def cost(self, usage: Usage, batch: bool = False, day: str | None = None) -> float | None:
        if not self._counting:
            return 0.0
        cost = self.price(day).cost(usage, batch)
        return cost.total if cost else None

    def measured(self, size: RequestSize) -> bool:
        return not self.spending.firm or self._seen.get(size.shape, _Seen()).answered

    def most_input(self, size: RequestSize) -> int:
        seen = self._seen.get(size.shape, _Seen())
        by_frames = size.text_tokens + size.images * seen.frame
        return math.ceil(max(max(size.tokens * seen.ratio, by_frames) * MARGIN, seen.floor))

    def could_overshoot(self, size: RequestSize) -> bool:
        """Whether such a call would pass the limit if frames cost far more than we think."""
        return self._is_unknown(size) and not self.spending.fits(self.worst(Demand(size).dearest))

    def worst(self, demand: Demand) -> float:
        """With no cache hit and all the output that is allowed."""
        if not self._counting:
            return 0.0
        tokens = self.most_input(demand.size)
        output = demand.output and max(demand.output, self._seen.get(demand.size.shape, _Seen()).output)
        rates = self.price().rates(tokens, demand.batch)
        return (tokens * max(rates.input, rates.write) + output * rates.output) / MILLION

    def held(self, demand: Demand) -> float:
        """What to set aside for a call while it is in flight."""
        if self.spending.firm:
            return self.worst(demand)
        if self._is_unknown(demand.size):
            return self.worst(demand.dearest)
        # After n calls, the next is dearer than all of them about once in n + 1 times.
        with self._lock:
            share = min(1.0, max(self._shares[demand.output], default=0.0) + 1 / (self._in_round[demand.output] + 1))
        # Even if all the calls in flight cost their worst, they must not go far past the allowance.
        left = max(0.0, (self.spending.limit or 0.0) - self.spending.spent)
        return self.worst(demand) * (share if demand.batch else max(share, left / (left + _MOST_OVER)))

    def affords(self, row: Demand, before: float) -> bool:
        """Whether a row fits into a batch job whose other rows hold `before`. An allowance lets one row go alone."""
        if not self._counting or self.spending.fits(before + self.held(row)):
            return True
        return not (self.spending.firm or before) and self.spending.is_left(self._likely(row))

    @contextmanager
    def hold(self, job: Job, demand: Demand, extra: float = 0.0) -> Iterator[None]:
        """Around one attempt, which is billed here if it fails. Raises Unaffordable if it can never fit."""
        with ExitStack() as stack:
            if not self.measured(demand.size):
                stack.enter_context(self._first)
                if self.measured(demand.size):
                    stack.close()
            worst = self.worst(demand) + extra
            if self.spending.firm:
                stack.enter_context(self.spending.hold(lambda: worst, lambda: worst))
            elif self._counting:
                stack.enter_context(self.spending.hold(lambda: self.held(demand) + extra, lambda: self._likely(demand)))
            try:
                yield
            except Fault as fault:
                if fault.usage:
                    self.bill(job, demand, Response("", fault.usage), answered=False)
                elif fault.kind in (Kind.LOST, Kind.TIMEOUT, Kind.NO_ANSWER):  # it may have been billed
                    self.spending.add(
                        Charge(self._model, job.key, worst if self.spending.firm else self._guess(demand))
                    )
                    with self._lock:
                        self._lost += 1
                raise

    def bill(self, job: Job, demand: Demand, response: Response, answered: bool = True) -> None:
        """Enter one attempt at a call. One that was not `answered` says nothing of how long replies are."""
        usd = self.cost(response.usage, response.batch, response.date[:10])
        self.learn(demand, response.usage, usd, answered)
        usd = self._guess(demand) if usd is None else usd
        self.spending.add(Charge(self._model, job.key, usd, response.usage, response.batch))

    def restate(self, name: str, usd: float, usage: Usage = NO_USAGE, optional: bool = False) -> bool:
        """Enter what a context cache or a batch job comes to now, as `Spending.restate` does."""
        return self.spending.restate(Charge(self._model, name, usd, usage), optional)

    def learn(self, demand: Demand, usage: Usage, usd: float | None, answered: bool) -> None:
        size = demand.size
        with self._lock:
            seen = self._seen.get(size.shape, _Seen())
            self._seen[size.shape] = _Seen(
                max(seen.ratio, usage.input / max(size.tokens, 1)),
                max(seen.floor, usage.input if usage.input > size.tokens * MARGIN else 0),
                max(seen.output, usage.output + usage.thinking),
                seen.answered or answered,
                seen.frame,
            )
            if usd and (worst := self.worst(demand)):
                self._shares[demand.output].append(usd / worst)
                self._in_round[demand.output] += 1

    def learn_frame(self, size: RequestSize, tokens: int) -> None:
        with self._lock:
            self._seen[size.shape] = _Seen(frame=tokens)

    def charged(self, job: Job, response: Response, caches: Iterable[str]) -> Response:
        """With the rows of its other attempts and of these context caches, so that a replay's table has them too."""
        attempts = self.spending.take(job.key)
        if response.usage in attempts:
            attempts.remove(response.usage)
        usage = reduce(with_cache, (usage for name in caches for usage in self.spending.take(name)), response.usage)
        return replace(response, usage=usage, retried=tuple(attempts) or None)

    def with_payer(self, job: Job, response: Response, share: Share) -> Response:
        """With the call that paid for its prefix, by which a subset is priced. That call must come first."""
        if not (cut := share.longest):
            return response
        payer = self._payers.setdefault(cut, Sharing(job.key, response.usage, share.least))
        return replace(response, sharing=payer if response.usage.cached or response.usage.cache_write else None)

    def end_round(self) -> None:
        """Write off what no reply carries. The next round's calls may be of another kind, such as answers."""
        context = self._context
        lost, self._lost, self._payers, self._in_round = self._lost, 0, {}, Counter()
        dollars = context.prices.total((row.model, row.response) for row in self.spending.write_off(self._model))
        if dollars and dollars >= _WORTH_TELLING:
            context.notify(f"${dollars:.3f} was billed for no answer. It is in this command's total only.")
        if lost and (price := context.prices.price(self._model)) and price.rates(0).input:
            context.notify(f"{counted(lost, 'request')} got no readable reply, and may have been billed too.")

    def _is_unknown(self, size: RequestSize) -> bool:
        return not self._documented and size.shape not in self._seen

    def _likely(self, demand: Demand) -> float:
        """What must be left of an allowance for this call. Before any call has been priced, that is nothing."""
        with self._lock:
            return self.worst(demand) * median_low(self._shares[demand.output] or [0.0])

    def _guess(self, demand: Demand) -> float:
        """What to count for a call whose cost is not known."""
        if self.spending.firm:
            return self.worst(demand)
        return self._likely(demand) or self.worst(replace(demand, output=min(demand.output, _USUAL_OUTPUT)))
