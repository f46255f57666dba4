"""`egoqa run --seeds`: one experiment made several times, and reported as one row."""

from egoqa import api
from egoqa.api.findings import open_runs
from egoqa.api.running import for_seeds, make_estimate
from egoqa.cache.keys import Json
from egoqa.commands.findings import require_complete
from egoqa.commands.screen import BRIEF
from egoqa.commands.terminal import Terminal, print_result, tell, tell_more
from egoqa.errors import EgoqaError
from egoqa.harness.engine.dry_run import IDLE_SEED
from egoqa.harness.engine.execution import Interrupted
from egoqa.harness.money.spending import Spending
from egoqa.harness.report.compare.comparison import comparison
from egoqa.harness.report.compare.tables import comparison_tables
from egoqa.harness.report.run_tables import estimate_tables
from egoqa.harness.report.table import dollars
from egoqa.harness.runs.record import Run, Spent


def run_seeds(
    task: str, count: int, settings: Json, dry_run: bool, embed: bool, by: str | None, style: str, as_json: bool
) -> None:
    terminal, trust, seen = Terminal(once=True), settings.pop("trust"), set[str]()
    each = for_seeds(task, count, settings, trust)
    estimates = [make_estimate(task, one, embed, trust, terminal if dry_run else None, seen) for one in each]
    found = [estimate.to_json() for estimate in estimates]
    if not found[0]["seed_matters"]:
        raise EgoqaError(f"--seeds would change nothing here: {IDLE_SEED}")
    calls, usd, unpriced = (sum(one[name] for one in found) for name in ("calls", "known_hosted_usd", "unpriced_calls"))
    if dry_run:
        print_result({"seeds": found}, estimate_tables(estimates[0], style == BRIEF), style, as_json)
        cost = f" and about {dollars(usd).text}" if usd and all(one["hosted_usd"] is not None for one in found) else ""
        least = "at least " if found[0]["at_least"] else ""
        tell(f"The figures are for the first seed. All {count} take {least}{calls:,} new calls{cost}.")
        tell_more(style)
        return
    spending = Spending(settings["budget"], bool(settings["yes"]), terminal)
    if not settings["offline"]:
        spending.expect(calls, usd, unpriced)
    runs: list[Run] = []
    try:
        for one in each:
            runs.append(api.run(task, trust=trust, watcher=terminal, spending=spending, **one))
            tell(f"Seed {one['seed']} is in {runs[-1].folder}")
        compared = comparison(*open_runs(runs, None, True, [*trust, task], terminal), by=by)
        print_result(compared.to_json(), comparison_tables(compared, style == BRIEF), style, as_json)
    except Interrupted as stop:
        runs.append(stop.run)
        raise
    finally:
        spent = Spent.by(runs)
        terminal.tell_spent(spent.calls, spent.usd, style)
    tell_more(style, "compare", *(str(run.folder) for run in runs), *(["--by", by] if by else []))
    require_complete(compared.incomplete)
