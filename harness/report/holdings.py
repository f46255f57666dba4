"""What a cache holds, or what would be pruned from it, as a table."""

from egoqa.cache.keys import Json
from egoqa.harness.core.plural import counted
from egoqa.harness.report.table import Cell, Table, count, dollars, memory

_COLUMNS = ["Model", "Calls", "Size", "First", "Last", "Cost"]


def holdings_table(title: str, about: Json) -> Table:
    """`about` is a result of `cache_info` or `cache_prune`."""
    models = about["by_model"].values()
    total = about | {
        "bytes": sum(model["bytes"] for model in models),
        "first": min((model["first"] for model in models), default="-"),
        "last": max((model["last"] for model in models), default="-"),
    }
    rows = [_row(name, sums, about["usd"]) for name, sums in [*about["by_model"].items(), ("total", total)]]
    notes = [f"{size_cell(about['bytes']).text} in {about['folder']}" if "bytes" in about else f"In {about['folder']}"]
    if about.get("frames_bytes"):
        used, limit = (size_cell(about[name]).text for name in ("frames_bytes", "frames_limit"))
        notes.append(
            f"Decoded video frames take another {used}, of at most {limit}. `cache prune --frames` removes them."
        )
    for name, model in about["by_model"].items():
        odd = [f"{calls:,} {status}" for status, calls in model["statuses"].items() if calls and status != "complete"]
        if odd:
            notes.append(f"{name}: {', '.join(odd)}")
    if about["unpriced_calls"]:
        notes.append(
            f"The cost leaves out {counted(about['unpriced_calls'], 'call')} with no known price. "
            "--prices FILE gives your own rates."
        )
    return Table(title, _COLUMNS, rows, notes)


def _row(name: str, sums: Json, total_usd: float | None) -> list[str | Cell]:
    cost = Cell(None, "-") if sums["usd"] is None else dollars(sums["usd"], total_usd)
    return [name, count(sums["calls"]), size_cell(sums["bytes"]), sums["first"], sums["last"], cost]


def size_cell(size: int) -> Cell:
    return memory(size) if size >= 10**6 else Cell(size, f"{size / 1000:,.0f} kB")
