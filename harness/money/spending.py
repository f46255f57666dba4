"""What the user has agreed to spend."""

from egoqa.errors import Stopped
from egoqa.harness.core.plural import counted
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.money.budget import Budget

UNASKED_USD = 5.0
GO_ON = "To go on, give --yes (in Python, yes=True)"


def allowance(estimate: float) -> float:
    """How much real spending a yes to this estimate allows."""
    return estimate + max(estimate / 4, UNASKED_USD)


class Spending:
    """One for a command, shared by all its runs. Without `yes` or a `limit`, the command has an allowance of $5."""

    def __init__(self, limit: float | None, yes: bool, watcher: Watcher) -> None:
        self._asks = not yes and limit is None
        self.budget = Budget(UNASKED_USD, firm=False) if self._asks else Budget(limit)
        self.watcher = watcher
        self._agreed_to_unknown = False

    def expect(self, calls: int, usd: float, unpriced: int) -> None:
        """Raises `Stopped` unless these calls are within the allowance, or the user agrees to them.

        `unpriced` of the calls have an unknown price on a vendor's service, and `usd` is the estimate for the others.
        """
        if not self._asks:
            return
        priced = f"{counted(calls - unpriced, 'new call')} would cost about ${usd:,.2f}"
        unknown = f"{'has' if unpriced == 1 else 'have'} an unknown price"
        bill = f"{priced} and {unpriced:,} {unknown}" if unpriced else priced
        if usd and not self.budget.fits(usd):
            spent = self.budget.spent
            if not self.watcher.approve(calls - unpriced, usd):
                before = f" after the ${spent:,.2f} spent so far" if spent else ""
                raise Stopped(f"{bill}{before}, and that was not agreed to. {GO_ON} or --budget USD")
            self.budget.limit = spent + allowance(usd)
        elif usd and unpriced and not self._agreed_to_unknown:
            self.watcher.note(f"{priced}, besides those whose price is unknown.")
        if unpriced and not self._agreed_to_unknown:
            if not self.watcher.approve(unpriced, None):
                bill = bill if usd else f"{counted(unpriced, 'new call')} {unknown}"
                raise Stopped(f"{bill}, and that was not agreed to. {GO_ON} or --prices FILE")
            self._agreed_to_unknown = True
