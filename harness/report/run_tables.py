"""A run's summary, or an estimate, as tables."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from msgspec.structs import astuple

from egoqa.harness.core.chat import Phase
from egoqa.harness.core.plural import counted
from egoqa.harness.core.settings import changed_settings
from egoqa.harness.core.sizes import size_text
from egoqa.harness.report.summary import (
    BlindScores,
    Estimate,
    EvidenceRate,
    EvidenceRates,
    GuessingScores,
    Scores,
    Summary,
)
from egoqa.harness.report.table import (
    Cells,
    Column,
    Detail,
    Table,
    count,
    count_range,
    dollars,
    duration,
    memory,
    number,
    percent,
    span,
)
from egoqa.harness.report.usage import TOKEN_KINDS, Expenses, Totals
from egoqa.harness.runs.packs import as_named
from egoqa.harness.runs.record import STATUSES, FramesShown, Header

T = TypeVar("T")

EVIDENCE_NOTE = "Touched is the share of questions with a frame in the interval that shows the answer."
_COSTS = {
    "input": "Input",
    "cached": "Cached",
    "output": "Output",
    "thinking": "Think",
    "cache_creation": "Create",
    "storage": "Store",
}
_SIZES_NAMED = 2


def run_tables(summary: Summary, brief: bool = False) -> list[Table]:
    """`brief` is for one screen: what ran, its scores, its cost, and what needs attention."""
    if brief:
        return _run_screen(summary)
    settings = _settings_table(summary.run.header, summary.uses_support, summary.remarks)
    tables = [settings, *_unmarked_scores(summary), *_replies(summary)]
    if shares := summary.positions:
        note = "An unbiased model that is shown every rotation picks each position equally often."
        picked: Cells = ["picked", *map(percent, shares.values())]
        tables.append(Table("Position bias", ["Position", *shares], [picked], [note]))
    return _marked([*tables, *_usage_tables(summary.expenses)], summary)


def score_tables(summary: Summary) -> list[Table]:
    return _marked(_unmarked_scores(summary), summary)


def estimate_tables(estimate: Estimate, brief: bool = False) -> list[Table]:
    missing = counted(estimate.expenses.calls, "call is", "calls are")
    cached, header = counted(estimate.cached_calls, "is", "are"), estimate.run.header
    notes = [f"Dry run: {'at least ' if estimate.at_least else ''}{missing} not in the cache, and {cached}."]
    if estimate.at_least:
        notes.append("Later calls depend on replies that do not exist yet, so they are not counted.")
        if ":" in header.settings["method"]:
            notes.append("If your method always makes the same number of calls, give it `predictable = True`.")
    if brief:
        spent = estimate.expenses
        notes += [f"Estimated: {_spent_text(spent)}."] if spent.calls else []
        attention = bullets([*unknown_prices(spent), *estimate.remarks, *estimate.assumptions])
        return [Table.of_text(_headline(header), [*notes, *attention]), *_evidence_tables(estimate.evidence)]
    return [
        _settings_table(header, header.uses_support, notes + estimate.assumptions + estimate.remarks),
        *_evidence_tables(estimate.evidence),
        *_usage_tables(estimate.expenses, estimated=True, at_least=estimate.at_least),
    ]


def alerts(summary: Summary, named: str | None) -> Iterator[str]:
    """What the full tables would show at a glance, in sentences. `named` is how a command names the run."""
    status, total = summary.overall.status, summary.overall.n
    if odd := [name for name in STATUSES if status[name] and name not in ("answered", "error")]:
        counts = " and ".join(f"{status[name]:,} {name}" for name in odd)
        yield f"Replies without an answer: {counts}, of {total:,}."
        yield from [f"`egoqa show {named} --status {odd[0]}` lists the {odd[0]} ones."] if named else []
    for phase, end in summary.endings.items():
        lost = {"cut off": end.cut_off, "blocked": end.blocked, "empty": end.empty}
        if phase != Phase.ANSWERS and not Phase(phase).is_grading and any(lost.values()):
            counts = " and ".join(f"{number:,} {how}" for how, number in lost.items() if number)
            yield f"Replies in the {phase} phase: {counts}, of {end.calls:,}."
    if read := summary.overall.read_by_model:
        yield f"A model, and not the parser, read the answer of {counted(read, 'reply', 'replies')}."
    guesses = {}
    if base := summary.baselines:
        guesses = {"chance": base.chance, f"always answering {base.most_common_letter}": base.most_common_accuracy}
    if blind := summary.blind:
        guesses[f"the rule '{blind.best}', which sees only the options"] = blind.rules[blind.best].accuracy
    least = (summary.overall.interval or [summary.overall.accuracy or 0])[0]
    # The plainest one that is not beaten says the most.
    if unbeaten := next((name for name, score in guesses.items() if least <= score), None):
        yield f"The score is not clearly above {unbeaten} ({percent(guesses[unbeaten]).text})."


def unknown_prices(spent: Expenses) -> list[str]:
    return [f"{text}." for text in spent.prices] if spent.usd is None and spent.tokens["input"] is not None else []


def bullets(remarks: Iterable[str]) -> list[str]:
    return [f"- {remark}" for remark in dict.fromkeys(remarks)]


def baselines_note(base: GuessingScores, with_letter: bool = True) -> str:
    chance, common = percent(base.chance).text, percent(base.most_common_accuracy).text
    letter = base.most_common_letter if with_letter else "the most common letter"
    return f"Chance is {chance}; always answering {letter} gives {common}."


def dialogue_note(borrowed: bool, names: Sequence[str] = ()) -> str:
    whose = f"The intervals and tests of {', '.join(names)}" if names else "They"
    return (
        f"{whose} leave out how much the dialogues could vary: one changed turn can move all of a group's answers. "
        f"`egoqa run --seeds 3` measures that{', without --dialogues' * borrowed}."
    )


def blind_rules_table(blind: BlindScores) -> Table:
    rows: list[Cells] = [
        [name, rule.about, percent(rule.support_accuracy), percent(rule.accuracy)] for name, rule in blind.rules.items()
    ]
    note = f"The rules see only the options, and are learnt from {blind.examples:,} support questions."
    return Table("Blind baselines", ["Rule", "Goes by", "On support", "Here"], rows, [note])


def evidence_columns(rates: Sequence[EvidenceRate]) -> list[Column]:
    return [
        ("Questions", [count(rate.questions) for rate in rates]),
        ("Frames", [number(rate.frames, 1) for rate in rates]),
        ("Touched", [percent(rate.touched) for rate in rates]),
        ("95% interval", [span(rate.interval) for rate in rates]),
    ]


def status_columns(parts: Sequence[Scores], with_readings: bool) -> list[Column]:
    columns: list[Column] = [(status.title(), [count(part.status[status]) for part in parts]) for status in STATUSES]
    return [*columns, ("Read by model", [count(part.read_by_model) for part in parts])] if with_readings else columns


def _run_screen(summary: Summary) -> list[Table]:
    run, spent, scores = summary.run, summary.expenses, [_scores(summary)]
    notes = [f"{counted(spent.calls, 'call')}: {_spent_text(spent)}."] if spent.calls else []
    if judged := [table for table in _judges(summary) if "Errors" not in table.columns]:
        own = (measure for measure in summary.measures.values() if not measure.judge)
        means = ", ".join(f"{m.label} {m.scale.cell(summary.overall.of(m).mean).text}" for m in own)
        scores, notes = judged, [f"Without a judge: {means}.", *notes]
    named = shlex.quote(as_named(run.folder)) if run.folder else None
    notes += bullets([*summary.remarks, *alerts(summary, named), *unknown_prices(spent)])
    tables = [Table.of_text(_headline(run.header)), *(table.brief() for table in _marked(scores, summary))]
    return [*tables, Table.of_text(notes=notes)] if notes else tables


def _headline(header: Header) -> str:
    settings = header.settings
    task = f"{settings['task']} ({settings['split']})"
    if header.predictions_from:
        return f"{task}: the predictions in {header.predictions_from}"
    frames = f"up to {counted(most, 'frame')}" if (most := settings["max_frames"]) else "all frames"
    if header.frames:
        frames = count_range([header.frames["least"], most := header.frames["most"]]) + " frame" + "s" * (most != 1)
    parts = [settings["model"] + (f" + adapter {header.adapter}" if header.adapter else ""), settings["method"]]
    parts += [] if settings["video"] == "none" else [frames]
    parts += [
        f"--{name} {value}" for name, value in changed_settings(settings).items() if name in ("video", "protocol")
    ]
    return f"{task}: {', '.join(parts)}"


def _spent_text(spent: Expenses) -> str:
    sent, cached, *made = (spent.tokens[kind] for kind in TOKEN_KINDS)
    cost = dollars(spent.usd, known=spent.known_usd).text
    if sent is None:
        return f"tokens unknown, cost {cost}"
    reused = f" ({cached:,} cached)" if cached else ""
    return f"{sent:,} tokens in{reused}, {sum(filter(None, made)):,} out, cost {cost}"


def _settings_table(header: Header, uses_support: bool, remarks: list[str]) -> Table:
    settings = header.settings
    rows: list[Cells] = [["task", f"{settings['task']}, {settings['split']} split"]]
    if header.predictions_from:
        return Table("Run", ["Setting", "Value"], [*rows, ["predictions", header.predictions_from]], remarks)
    adapter = f" + adapter {header.adapter}" if header.adapter else ""
    rows += [["model", settings["model"] + adapter], ["method", settings["method"]]]
    shown = changed_settings(settings)
    rows += [["frames", _frames_text(header.frames)]] if header.frames else []
    shown |= {"timestamps": settings["timestamps"]}
    shown["support_frames"] = settings["support_frames"] or "all"
    hidden = {"task", "split", "model", "method"}
    hidden |= {"support_frames", "support_size"} if not uses_support else set()
    hidden |= {"max_pixels"} if settings["resolution"] else set()
    hidden |= {"video_input"} if settings["video_input"] == "images" else set()
    for name in settings:
        if name in shown and name not in hidden:
            value = shown[name]
            rows.append([name.replace("_", " "), ", ".join(value) if isinstance(value, list) else str(value)])
    return Table("Run", ["Setting", "Value"], rows, remarks)


def _frames_text(frames: FramesShown) -> str:
    least, most, sizes = frames["least"], frames["most"], [*map(size_text, frames["sizes"])]
    if len(sizes) > _SIZES_NAMED + 1:
        sizes[_SIZES_NAMED:] = [f"{len(sizes) - _SIZES_NAMED} other sizes"]
    text = f"{least if least == most else f'{least} to {most}'} a question, of {' or '.join(sizes)}"
    return f"{text}, before the model's own resizing" if frames["local"] else text


def _usage_tables(spent: Expenses, estimated: bool = False, at_least: bool = False) -> list[Table]:
    if not spent.calls:
        return []
    parts = [*spent.phases.items(), *(spent.domains.items() if len(spent.domains) > 1 else []), ("total", spent)]
    tokens: list[Column] = [("Part", [name for name, _ in parts]), ("Calls", [count(part.calls) for _, part in parts])]
    tokens += [(kind.title(), [count(part.tokens[kind]) for _, part in parts]) for kind in TOKEN_KINDS]
    tokens += [] if estimated else [("Time", [duration(part.seconds) for _, part in parts])]
    notes = ["Input includes cached." + ("" if estimated else " Time adds up the calls as they were first made.")]
    if spent.peak_memory:
        notes.append(f"Peak memory of the model: {memory(spent.peak_memory).text}.")
    if spent.devices:
        notes.append(f"Ran on {' and '.join(spent.devices)}.")
    largest = max(part.known_usd for _, part in parts)
    title = "Estimated {} by phase and by domain" if estimated else "{} by phase and by domain"
    title += " (at least)" if at_least else ""
    tables = [Table.by_columns(title.format("tokens").capitalize(), tokens, notes + ([] if largest else spent.prices))]
    if largest:
        rows: list[Cells] = [[name, *_amounts(part, largest)] for name, part in parts]
        about = "Create and Store are for context caches. Saved is what caching saved, after both."
        columns = ["Part", *_COSTS.values(), "Total", "Saved"]
        tables.append(Table(title.format("dollars").capitalize(), columns, rows, [about, *spent.prices]))
    return tables


def _amounts(part: Totals, largest: float) -> Cells:
    *kinds, saved = (dollars(getattr(part.cost, kind, None), largest) for kind in (*_COSTS, "saving"))
    return [*kinds, dollars(part.usd, largest, part.known_usd), saved]


def _unmarked_scores(summary: Summary) -> list[Table]:
    measured = summary.accuracy.label.lower() if summary.accuracy else None
    return [_scores(summary), *_judges(summary), *_blind(summary), *_evidence_tables(summary.evidence, measured)]


def _parts(by: str, groups: Mapping[str, T], overall: T) -> tuple[Column, list[T]]:
    """The column that names a table's rows, and what each row is about: the groups, and then the whole."""
    shown = {} if list(groups) == ["all"] else groups
    return (by.title(), [*shown, "overall"]), [*shown.values(), overall]


def _scores(summary: Summary) -> Table:
    names, parts = _parts(summary.by, summary.groups, overall := summary.overall)
    columns = [names, ("Questions", [count(p.labelled if overall.labelled else p.questions) for p in parts])]
    if not summary.accuracy:
        note = "No accuracy: these questions have no answers. `egoqa score RUN --data DIR` adds them later."
        return Table.by_columns("Questions", columns, [note])
    notes = summary.accuracy.mean_notes(summary.run.records)
    notes.append(Detail(f"Intervals are clustered by source video ({overall.videos} in all)."))
    notes += [Detail(dialogue_note(bool(summary.run.header.dialogues_from)))] if summary.run.dialogues else []
    scale, header = summary.accuracy.scale, summary.run.header
    accuracy = summary.accuracy.header, [scale.cell(part.accuracy) for part in parts]
    is_plain = not (header.open_ended or scale.gives_credit)
    if overall.shuffles and overall.std is not None:
        columns += [accuracy, ("SD", [scale.cell(part.std) for part in parts])]
        each = ", ".join(scale.cell(share).text for share in overall.shuffles)
        notes.append(f"Mean and sample standard deviation over {len(overall.shuffles)} shuffles: {each}.")
    else:
        columns += [("Correct", [count(part.correct) for part in parts]), accuracy] if is_plain else [accuracy]
    columns.append(("95% interval", [scale.span(part.interval) for part in parts]))
    for measure in summary.measures.values():
        if measure is not summary.accuracy and not measure.judge:
            columns.append((measure.label, [measure.scale.cell(part.of(measure).mean) for part in parts]))
    if summary.baselines:
        notes.append(baselines_note(summary.baselines))
    if header.mixed:
        way = "relative accuracy" if header.rules.score.is_numeric else "exact match"
        notes.append("Some questions are open." if header.own_scorer else f"Open answers are scored by {way}.")
    return Table.by_columns("Accuracy" if is_plain else "Scores", columns, notes)


def _judges(summary: Summary) -> list[Table]:
    names, parts = _parts(summary.by, summary.groups, summary.overall)
    tables = []
    for name, judge in summary.judges.items():
        status, errors = summary.verdicts[name].status, summary.verdicts[name].errors_by_type
        means = [part.of(judge.headline) for part in parts]
        columns = [
            names,
            ("Questions", [count(mean.questions) for mean in means]),
            ("Accuracy" if judge.accuracy else judge.score_header, [percent(mean.mean) for mean in means]),
            ("95% interval", [span(mean.interval) for mean in means]),
        ]
        if judge.accuracy:
            columns.append((judge.score_header, [judge.score.scale.cell(part.of(judge.score).mean) for part in parts]))
        note = (
            f"{status['judged']} judged; {status['unanswered']} without an answer, which score 0; "
            f"{status['unreadable']} unreadable verdicts and {status['error']} missing ones, which are left out."
        )
        notes = [*judge.headline.mean_notes(summary.run.records), *judge.scale_notes]
        notes.append(note if status["unreadable"] or status["error"] else Detail(note))
        if summary.run.header.mixed:
            notes.append(
                Detail("A choice is not shown to the judge: it gets the highest mark if right, and else the lowest.")
            )
        tables.append(Table.by_columns(f"Judge {name}", columns, notes))
        if total := sum(errors.values()):
            ranked = sorted(errors.items(), key=lambda item: -item[1])
            rows: list[Cells] = [[kind, count(wrong), percent(wrong / total)] for kind, wrong in ranked]
            title = f"Answers that {name} scored {judge.error_mark:g}{'' if judge.marks else ' or less'}"
            tables.append(Table(title, ["Type", "Errors", "Share"], rows))
    return tables


def _blind(summary: Summary) -> list[Table]:
    if not (blind := summary.blind):
        return []
    table, hard = blind_rules_table(blind), blind.hard
    where = f"The rule that is best on them, {blind.best}, fails on {hard.questions:,} of these questions"
    if hard.questions:
        bounds = f" ({span(hard.interval)})" if hard.interval else ""
        where += f", and there this run scores {percent(hard.mean).text}{bounds}"
    notes = [*table.notes, f"{where}."]
    if summary.run.header.settings["video"] != "none" and not summary.run.header.predictions_from:
        notes.append("For the model's own blind score, run again with --video none, and compare the two runs.")
    return [replace(table, notes=notes)]


def _evidence_tables(rates: EvidenceRates | None, measured: str | None = None) -> list[Table]:
    """`measured` names the score, where the questions have answers."""
    if not rates:
        return []
    names, parts = _parts(rates.by, rates.groups, rates)
    columns, notes = [names, *evidence_columns(parts)], [EVIDENCE_NOTE]
    if measured:
        columns.append(("If touched", [percent(part.accuracy_touched) for part in parts]))
        columns.append(("If not", [percent(part.accuracy_missed) for part in parts]))
        notes.append(f"The last two columns give the {measured}.")
    if left_out := rates.all_questions - rates.questions:
        notes.append(f"Left out, as they have no interval or their frames are not known: {left_out:,}.")
    return [Table.by_columns("Evidence", columns, notes)]


def _replies(summary: Summary) -> list[Table]:
    names, parts = _parts(summary.by, summary.groups, summary.overall)
    notes = []
    if with_readings := Phase.READING in summary.endings:
        header = summary.run.header
        readers = ["the model in a follow-up"] if header.settings["follow_up_tokens"] else []
        readers += [header.reader.model] if header.reader else []
        notes.append(f"The last column counts the answers that were unclear until read by {' or '.join(readers)}.")
    tables = [Table.by_columns("Replies", [names, *status_columns(parts, with_readings)], notes)]
    if any(end.cut_off + end.blocked + end.empty for phase, end in summary.endings.items() if phase != Phase.ANSWERS):
        rows: list[Cells] = [[phase, *map(count, astuple(end))] for phase, end in summary.endings.items()]
        tables.append(Table("Replies by phase", ["Phase", "Calls", "Cut off", "Blocked", "Empty"], rows))
    return tables


def _marked(tables: list[Table], summary: Summary) -> list[Table]:
    """Tables get copied one at a time, so each carries the warnings that change what it means."""
    marks = ["incomplete"] * (not summary.run.complete) + ["partial"] * summary.run.partial
    if replaced := summary.run.header.replaced_answers:
        marks.append(f"{counted(len(replaced), 'reference')} replaced")
    if summary.overall.trained_on:
        marks.append(f"trained on {summary.overall.trained_on} of these questions")
    return [replace(table, title=f"{table.title} ({'; '.join(marks)})") for table in tables] if marks else tables
