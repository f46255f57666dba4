"""A run's summary, or an estimate, as tables."""

from egoqa.cache.keys import Json
from egoqa.harness.core.plural import counted
from egoqa.harness.core.settings import changed_settings
from egoqa.harness.core.sizes import size_text
from egoqa.harness.report.blind import blind_tables
from egoqa.harness.report.evidence import evidence_tables
from egoqa.harness.report.measures import METRIC_LABELS
from egoqa.harness.report.table import Cell, Table, count, dollars, duration, memory, number, percent, span
from egoqa.harness.report.usage import TOKEN_KINDS
from egoqa.harness.runs.record import STATUSES, FramesShown

_COSTS = {
    "input": "Input",
    "cached": "Cached",
    "output": "Output",
    "thinking": "Think",
    "cache_creation": "Create",
    "storage": "Store",
}
_SIZES_NAMED = 2
_Row = list[str | Cell]


def run_tables(summary: Json) -> list[Table]:
    tables = [settings_table(summary), *_unmarked_scores(summary), *_replies(summary)]
    if summary["positions"]:
        shares = summary["positions"]
        note = "An unbiased model that is shown every rotation picks each position equally often."
        tables.append(
            Table("Position bias", ["Position", *shares], [["picked", *map(percent, shares.values())]], [note])
        )
    tables += usage_tables(summary) if summary["calls"] else []
    return [_marked(table, summary) for table in tables]


def score_tables(summary: Json) -> list[Table]:
    return [_marked(table, summary) for table in _unmarked_scores(summary)]


def _unmarked_scores(summary: Json) -> list[Table]:
    return [_scores(summary), *_judges(summary), *blind_tables(summary), *evidence_tables(summary)]


def estimate_tables(estimate: Json) -> list[Table]:
    missing, cached = counted(estimate["calls"], "call is", "calls are"), counted(estimate["cached_calls"], "is", "are")
    notes = [f"Dry run: {'at least ' if estimate['at_least'] else ''}{missing} not in the cache, and {cached}."]
    if estimate["at_least"]:
        notes.append("Later calls depend on replies that do not exist yet, so they are not counted.")
    head = settings_table(estimate | {"remarks": notes + estimate["assumptions"] + estimate["remarks"]})
    return [head, *evidence_tables(estimate), *(usage_tables(estimate, estimated=True) if estimate["calls"] else [])]


def settings_table(summary: Json) -> Table:
    settings = summary["settings"]
    rows: list[_Row] = [["task", f"{settings['task']}, {settings['split']} split"]]
    if summary.get("predictions_from"):
        return Table(
            "Run", ["Setting", "Value"], [*rows, ["predictions", summary["predictions_from"]]], summary["remarks"]
        )
    adapter = f" + adapter {summary['adapter']}" if summary["adapter"] else ""
    rows += [["model", settings["model"] + adapter], ["method", settings["method"]]]
    shown = changed_settings(settings)
    rows += [["frames", _frames_text(summary["frames"])]] if summary["frames"] else []
    shown |= {"timestamps": settings["timestamps"]}
    shown["support_frames"] = settings["support_frames"] or "all"
    hidden = {"task", "split", "model", "method"}
    hidden |= {"support_frames", "support_size"} if not summary["uses_support"] else set()
    hidden |= {"max_pixels"} if settings["resolution"] else set()
    hidden |= {"video_input"} if settings["video_input"] == "images" else set()
    for name in settings:
        if name in shown and name not in hidden:
            value = shown[name]
            rows.append([name.replace("_", " "), ", ".join(value) if isinstance(value, list) else str(value)])
    return Table("Run", ["Setting", "Value"], rows, summary["remarks"])


def _frames_text(frames: FramesShown) -> str:
    least, most, sizes = frames["least"], frames["most"], [*map(size_text, frames["sizes"])]
    if len(sizes) > _SIZES_NAMED + 1:
        sizes[_SIZES_NAMED:] = [f"{len(sizes) - _SIZES_NAMED} other sizes"]
    text = f"{least if least == most else f'{least} to {most}'} a question, of {' or '.join(sizes)}"
    return f"{text}, before the model's own resizing" if frames["local"] else text


def usage_tables(summary: Json, estimated: bool = False) -> list[Table]:
    parts = [*summary["phases"].items(), *(summary["domains"].items() if len(summary["domains"]) > 1 else [])]
    parts.append(("total", summary))
    tokens: list[_Row] = [
        [name, count(part["calls"]), *(count(part["tokens"][kind]) for kind in TOKEN_KINDS)]
        + ([] if estimated else [duration(part["seconds"])])
        for name, part in parts
    ]
    notes = ["Input includes cached." + ("" if estimated else " Time adds up the calls as they were first made.")]
    if summary["peak_memory"]:
        notes.append(f"Peak memory of the model: {memory(summary['peak_memory']).text}.")
    if summary.get("devices"):
        notes.append(f"Ran on {' and '.join(summary['devices'])}.")
    priced = any(part["known_usd"] for _, part in parts)
    columns = ["Part", "Calls", *map(str.title, TOKEN_KINDS), *([] if estimated else ["Time"])]
    title = "Estimated {} by phase and by domain" if estimated else "{} by phase and by domain"
    title += " (at least)" if summary.get("at_least") else ""
    tables = [
        Table(title.format("tokens").capitalize(), columns, tokens, notes + ([] if priced else summary["prices"]))
    ]
    if priced:
        largest = max(part["known_usd"] for _, part in parts)
        rows: list[_Row] = [[name, *_amounts(part, largest)] for name, part in parts]
        about = "Create and Store are for context caches. Saved is what caching saved, after both."
        columns = ["Part", *_COSTS.values(), "Total", "Saved"]
        tables.append(Table(title.format("dollars").capitalize(), columns, rows, [about, *summary["prices"]]))
    return tables


def _amounts(part: Json, largest: float) -> list[Cell]:
    cost = part["cost"] or {}
    total = dollars(part["usd"], largest, part["known_usd"])
    return [*(dollars(cost.get(kind), largest) for kind in _COSTS), total, dollars(cost.get("saving"), largest)]


def _parts(summary: Json) -> list[tuple[str, Json]]:
    return [*(summary["groups"].items() if list(summary["groups"]) != ["all"] else []), ("overall", summary)]


def _scores(summary: Json) -> Table:
    head, parts = [summary["by"].title(), "Questions"], _parts(summary)
    rows: list[_Row] = [[name, count(part["labelled" if summary["labelled"] else "questions"])] for name, part in parts]
    if summary["accuracy"] is None:
        note = "No accuracy: these questions have no answers. `egoqa score RUN --data DIR` adds them later."
        return Table("Questions", head, rows, [note])
    notes = [f"Intervals are clustered by source video ({summary['videos']} in all)."]
    if summary["open_ended"]:
        metrics = [name for name in METRIC_LABELS if name in summary["measures"]]
        for row, (_, part) in zip(rows, parts, strict=True):
            row += [percent(part["accuracy"]), span(part["interval"])]
            row += [percent(part["measures"][metric]["mean"]) for metric in metrics]
        return Table("Scores", [*head, "Exact", "95% interval", *map(METRIC_LABELS.__getitem__, metrics)], rows, notes)
    shuffled, base = summary["std"] is not None, summary["baselines"]
    if shuffled:
        each = ", ".join(percent(share).text for share in summary["shuffles"])
        notes.append(f"Mean and sample standard deviation over {len(summary['shuffles'])} shuffles: {each}.")
    notes.append(
        f"Chance is {percent(base['chance']).text}; always answering {base['most_common_letter']} gives "
        f"{percent(base['most_common_accuracy']).text}."
    )
    for row, (_, part) in zip(rows, parts, strict=True):
        accuracy = percent(part["accuracy"])
        row += [accuracy, percent(part["std"])] if shuffled else [count(part["correct"]), accuracy]
        row.append(span(part["interval"]))
    middle = ["Accuracy", "SD"] if shuffled else ["Correct", "Accuracy"]
    return Table("Accuracy", [*head, *middle, "95% interval"], rows, notes)


def _judges(summary: Json) -> list[Table]:
    tables = []
    for judge, about in summary["judges"].items():
        rows: list[_Row] = []
        for name, part in _parts(summary):
            accuracy, score = (part["measures"].get(f"{judge} {kind}", {}) for kind in ("accuracy", "score"))
            share: _Row = [percent(accuracy.get("mean")), span(accuracy.get("interval"))]
            rows.append([name, count(accuracy.get("questions")), *share, number(score.get("mean"))])
        status = about["status"]
        note = (
            f"{status['judged']} judged; {status['unanswered']} without an answer, which score 0; "
            f"{status['unreadable']} unreadable verdicts and {status['error']} missing ones, which are left out."
        )
        columns = [summary["by"].title(), "Questions", "Accuracy", "95% interval", "Score (0-5)"]
        tables.append(Table(f"Judge {judge}", columns, rows, [note]))
        if total := sum(about["errors_by_type"].values()):
            ranked = sorted(about["errors_by_type"].items(), key=lambda item: -item[1])
            rows = [[kind, count(errors), percent(errors / total)] for kind, errors in ranked]
            tables.append(Table(f"Answers that {judge} scored 1 or less", ["Type", "Errors", "Share"], rows))
    return tables


def _replies(summary: Json) -> list[Table]:
    rows: list[_Row] = [[name, *(count(part["status"][s]) for s in STATUSES)] for name, part in _parts(summary)]
    columns, notes = [summary["by"].title(), *map(str.title, STATUSES)], []
    if "reading" in summary["replies"]:
        rows = [[*row, count(part["read_by_model"])] for row, (_, part) in zip(rows, _parts(summary), strict=True)]
        columns.append("Read by model")
        readers = ["the model in a follow-up"] if summary["settings"]["follow_up_tokens"] else []
        readers += [summary["reader"]] if summary["reader"] else []
        notes.append(f"The last column counts the answers that were unclear until read by {' or '.join(readers)}.")
    tables = [Table("Replies", columns, rows, notes)]
    if any(
        end["cut_off"] + end["blocked"] + end["empty"]
        for phase, end in summary["replies"].items()
        if phase != "answers"
    ):
        rows = [[phase, *map(count, ends.values())] for phase, ends in summary["replies"].items()]
        tables.append(Table("Replies by phase", ["Phase", "Calls", "Cut off", "Blocked", "Empty"], rows))
    return tables


def _marked(table: Table, summary: Json) -> Table:
    """Tables get copied one at a time, so each carries the warnings that change what it means."""
    marks = [] if summary["complete"] else ["incomplete"]
    if summary["replaced_answers"]:
        marks.append(f"{counted(summary['replaced_answers'], 'reference')} replaced")
    if summary["trained_on"]:
        marks.append(f"trained on {summary['trained_on']} of these questions")
    return Table(f"{table.title} ({'; '.join(marks)})", table.columns, table.rows, table.notes) if marks else table
