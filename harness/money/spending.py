"""The book of what a command has been billed, and of how much its user has agreed to."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from egoqa.errors import Stopped
from egoqa.harness.core.chat import Response, Usage
from egoqa.harness.core.plural import counted
from egoqa.harness.core.watcher import Watcher

UNASKED_USD = 5.0
GO_ON = "To go on, give --yes (in Python, yes=True)"
NO_USAGE = Usage()
_ROUNDING = 1e-12


def allowance(estimate: float) -> float:
    """How much real spending a yes to this estimate allows."""
    return estimate + max(estimate / 4, UNASKED_USD)


class Unaffordable(Exception):
    def __init__(self, amount: float) -> None:
        self.amount = amount


@dataclass(frozen=True)
class Charge:
    """What counts against the limit, from the moment that it is known or has to be assumed."""

    model: str
    subject: str  # the key of a call, or the name of a context cache or of a batch job
    usd: float  # with what is paid in advance, and with a bound or a guess for a cost that is not known
    usage: Usage = NO_USAGE  # what the service has billed, for a stored reply to carry
    batch: bool = False


class Billed(NamedTuple):
    """A settled row of the book. What a command has added in dollars is the price of these."""

    model: str
    response: Response
    is_reply: bool = False  # a call's reply, which carries its share of the charges


class Spending:
    """One for a command, shared by all its runs and models. Amounts are dollars.

    A `limit` is firm: it is never passed, so it goes by worst cases. Without a limit or `yes`, the command has an
    allowance of $5. That goes by what calls really cost, so that it does not stop a run that would end below it.
    """

    def __init__(self, limit: float | None, yes: bool, watcher: Watcher) -> None:
        self._asks, self.firm = not yes and limit is None, limit is not None
        self.limit = UNASKED_USD if self._asks else limit
        self.spent = 0.0
        self.watcher = watcher
        self.billed: list[Billed] = []
        self._agreed_to_unknown = False
        self._held: list[float] = []  # for the calls in flight
        self._stated: dict[str, Charge] = {}  # by subject, the last total of each context cache and batch job
        self._owed: dict[str, list[Charge]] = {}  # by subject, the rows that no reply carries yet
        self._changed = threading.Condition()

    def expect(self, calls: int, usd: float, unpriced: int) -> None:
        """Raises `Stopped` unless these calls are within the allowance, or the user agrees to them.

        `unpriced` of the calls have an unknown price on a vendor's service, and `usd` is the estimate for the others.
        """
        if not self._asks:
            return
        priced = f"{counted(calls - unpriced, 'new call')} would cost about ${usd:,.2f}"
        unknown = f"{'has' if unpriced == 1 else 'have'} an unknown price"
        bill = f"{priced} and {unpriced:,} {unknown}" if unpriced else priced
        if usd and not self.fits(usd):
            if not self.watcher.approve(calls - unpriced, usd):
                before = f" after the ${self.spent:,.2f} spent so far" if self.spent else ""
                raise Stopped(f"{bill}{before}, and that was not agreed to. {GO_ON} or --budget USD")
            self.limit = self.spent + allowance(usd)
        elif usd and unpriced and not self._agreed_to_unknown:
            self.watcher.note(f"{priced}, besides those whose price is unknown.")
        if unpriced and not self._agreed_to_unknown:
            if not self.watcher.approve(unpriced, None):
                bill = bill if usd else f"{counted(unpriced, 'new call')} {unknown}"
                raise Stopped(f"{bill}, and that was not agreed to. {GO_ON} or --prices FILE")
            self._agreed_to_unknown = True

    def fits(self, amount: float) -> bool:
        with self._changed:
            return self.is_left(sum(self._held) + amount)

    def is_left(self, amount: float) -> bool:
        """Whether the amount would fit if the calls in flight cost nothing."""
        return self.limit is None or self.spent + amount <= self.limit + _ROUNDING

    @contextmanager
    def hold(self, amount: Callable[[], float], least: Callable[[], float]) -> Iterator[None]:
        """Set an amount aside for a call in flight. Raises Unaffordable unless `least` is left.

        It waits for other calls, which mostly cost less than they hold. Each one that ends tells more about the next,
        so both amounts are asked again. An amount that never fits goes alone.
        """
        with self._changed:
            self._changed.wait_for(
                lambda: not self._held or self.fits(amount()) or (self.firm and not self.is_left(least()))
            )
            if not self.is_left(needed := least()):
                raise Unaffordable(needed)
            self._held.append(held := amount())
        try:
            yield
        finally:
            with self._changed:
                self._held.remove(held)
                self._changed.notify_all()

    def add(self, charge: Charge) -> None:
        """Enter what cannot be refused any more."""
        with self._changed:
            self.spent += charge.usd
            if charge.usage.reported and charge.usage != NO_USAGE:
                self._owed.setdefault(charge.subject, []).append(charge)
            self._changed.notify_all()

    def restate(self, total: Charge, optional: bool = False) -> bool:
        """Enter the change in what a context cache or a batch job comes to. An `optional` one may be refused."""
        with self._changed:
            before = self._stated.get(total.subject) or Charge(total.model, total.subject, 0.0)
            usd = total.usd - before.usd
            if optional and not (self.fits(usd) if self.firm else self.is_left(usd)):
                return False
            self._stated[total.subject] = total
            self.add(replace(total, usd=usd, usage=with_cache(total.usage, before.usage, sign=-1)))
            return True

    def take(self, subject: str) -> list[Usage]:
        """What a subject has been billed since it was last taken, for a reply to carry into the disk cache."""
        with self._changed:
            return [charge.usage for charge in self._owed.pop(subject, ())]

    def defer(self, subject: str) -> None:
        """Leave a context cache's usage to whoever restates it next, which may be a later command."""
        with self._changed:
            if self.take(subject):
                self._stated[subject] = replace(self._stated[subject], usage=NO_USAGE)

    def write_off(self, model: str) -> list[Billed]:
        """Settle the model's charges that no reply has taken, and return them."""
        with self._changed:
            subjects = [subject for subject, rows in self._owed.items() if rows[0].model == model]
            rows = (charge for subject in subjects for charge in self._owed.pop(subject))
            self.billed += (rest := [Billed(model, Response("", row.usage, batch=row.batch)) for row in rows])
            return rest


def with_cache(usage: Usage, cache: Usage, sign: int = 1) -> Usage:
    """With a context cache's creation and storage added, or taken away."""
    created, hours = sign * cache.cache_created, sign * cache.storage_hours
    return replace(usage, cache_created=usage.cache_created + created, storage_hours=usage.storage_hours + hours)
