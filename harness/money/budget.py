"""A cap on new spending that counts what is still in flight."""

import threading
from collections.abc import Callable

_ROUNDING = 1e-12


class Budget:
    """One for all the models of a run or suite. Amounts are dollars; without a limit, everything fits.

    A `firm` limit is never passed, so it goes by worst cases. Any other is an allowance, which goes by what calls
    really cost, so that it does not stop a run that would end below it.
    """

    def __init__(self, limit: float | None, firm: bool = True) -> None:
        self.limit, self.firm = limit, firm and limit is not None
        self.spent = 0.0  # includes the worst case of calls whose real cost is not known
        self._held: list[float] = []
        self._changed = threading.Condition()

    def fits(self, amount: float) -> bool:
        with self._changed:
            return self.limit is None or self.spent + sum(self._held) + amount <= self.limit + _ROUNDING

    def is_left(self, amount: float) -> bool:
        """Whether the amount would fit if the calls in flight cost nothing."""
        return self.limit is None or self.spent + amount <= self.limit + _ROUNDING

    def reserve(self, amount: float) -> bool:
        """Hold a call's worst case until `settle`. Waits for other calls, which mostly cost less than they hold."""
        with self._changed:
            while not self.fits(amount):
                if not self.is_left(amount):
                    return False
                self._changed.wait()
            self._held.append(amount)
            return True

    def admit(self, amount: Callable[[], float], likely: Callable[[], float]) -> float | None:
        """`reserve` for an allowance. Returns what is held, or None if not even the call's `likely` cost is left.

        Each call that ends tells more about the next, so both are asked again. An amount that never fits goes alone.
        """
        with self._changed:
            self._changed.wait_for(lambda: not self._held or self.fits(amount()))
            if not self.is_left(likely()):
                return None
            self._held.append(held := amount())
            return held

    def settle(self, reserved: float, cost: float) -> None:
        with self._changed:
            self._held.remove(reserved)
            self.charge(cost)

    def prepay(self, amount: float) -> bool:
        """Count as spent, if it fits now, what outlasts a call: a cache's storage or a batch job."""
        with self._changed:
            if fits := self.fits(amount) if self.firm else self.is_left(amount):
                self.spent += amount
            return fits

    def charge(self, amount: float) -> None:
        """Count what cannot be refused any more. A negative amount returns what was prepaid and not used."""
        with self._changed:
            self.spent += amount
            self._changed.notify_all()
