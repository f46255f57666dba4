"""QaEgo4Dv2: applying the rules, and writing the cleaned files."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, to_builtins

from egoqa.cache.keys import digest
from egoqa.errors import EgoqaError, InputError
from egoqa.harness.core.files import read_json, write_text
from egoqa.harness.core.task import Source
from egoqa.harness.report.table import Cell, Table, count
from egoqa.tasks.qaego4d.layout import MANIFEST, SPLITS, AnnotationFile, annotation_files
from egoqa.tasks.qaego4d.rows import Annotation, choices_key, parse_rows, question_key
from egoqa.tasks.qaego4d.rules import ANSWER_RULES, mend_question, misfit, question_type

PAPER = {"train": (10_746, 10_406), "val": (1_911, 1_880), "test": (1_850, 1_826)}
"""Rows before and after the authors' cleaning."""

CHANGES = "changes.jsonl"
_PASSES = 8  # one rule can uncover work for another; real answers settle in two


class Change(NamedTuple):
    id: str
    rule: str
    field: str  # question, answer, option, or row for a drop
    before: str
    after: str | None


class Cleaned(Struct):
    """What the manifest says of a file that the cleaning wrote."""

    content: str  # the digest of the rows as they were written
    dropped: list[str]  # ids


def _read_manifest(folder: Path) -> dict[str, Cleaned]:
    return read_json(path, dict[str, Cleaned]) if (path := folder / MANIFEST).is_file() else {}


def cleaning_of(path: Path) -> Cleaned | None:
    """None for any other file, also one that has since taken a cleaned one's name."""
    found = _read_manifest(path.parent).get(path.name)
    return found if found and found.content == digest(read_json(path, list)) else None


def clean_rows(rows: Sequence[Annotation]) -> tuple[list[Annotation], list[Change]]:
    kept, changes = [], []
    for row in rows:
        edits = []
        if (question := mend_question(row.question)) != row.question:
            edits.append(Change(row.id, "l-for-I", "question", row.question, question))
        kind = question_type(question)
        answer = _concise(row.answer, kind, row.id, "answer", edits)
        if rule := misfit(question, answer):
            changes.append(Change(row.id, rule, "row", f"{row.question} -> {row.answer}", None))
            continue
        # The other options take the same form, or the right one would stand out.
        choices = row.choices and tuple(_concise(text, kind, row.id, "option", edits) for text in row.choices)
        kept.append(replace(row, question=question, answer=answer, choices=choices))
        changes += edits
    return kept, changes


def _dropped(changes: Sequence[Change]) -> list[str]:
    return [change.id for change in changes if change.after is None]


def cleaned_split(rows: Sequence[Annotation], file: AnnotationFile, source: Source) -> list[Annotation]:
    """The rows for a run with --clean. The source hears of those that are dropped, now or when the file was written."""
    rows, changes = clean_rows(rows)
    gone = _dropped(changes) + (earlier.dropped if (earlier := cleaning_of(file.path)) else [])
    theirs, kept = PAPER[file.split]
    source.dropped += gone
    source.remarks.append(
        f"QaEgo4Dv2 (a reconstruction) keeps {len(rows):,} of the {len(rows) + len(gone):,} questions in "
        f"{file.path.name}; the paper keeps {kept:,} of the {file.split} split's {theirs:,}."
    )
    return rows


def write_cleaned(data: Path, out: Path) -> Table:
    """Write each annotation file of `data` to the folder `out`, under its name and in its form."""
    files = sorted(annotation_files(data), key=lambda file: -SPLITS.index(file.split))
    _check_targets(files, data, out)
    problems: list[str] = []
    contents = {file: read_json(file.path, list) for file in files}
    parsed = {file: parse_rows(entries, file.path, problems) for file, entries in contents.items()}
    if problems:
        raise InputError(problems)

    lines: list[list[str | Cell]] = []
    log, manifest = [], _read_manifest(out)
    for file, rows in parsed.items():
        kept, changes = clean_rows(rows)
        entries = _rewritten(contents[file], rows, kept)
        manifest[file.path.name] = Cleaned(digest(entries), _dropped(changes))
        # First, so that a cleaned file never passes for an original.
        write_text(out / MANIFEST, json.dumps(to_builtins(manifest), indent=1) + "\n")
        _write(out / file.path.name, entries)
        log += [{"file": file.path.name, **change._asdict()} for change in changes]
        edited = len({change.id for change in changes if change.after is not None})
        paper = [Cell(None, "-")] * 2 if file.subset else map(count, PAPER[file.split])
        lines.append([file.path.name, count(len(rows)), count(len(kept)), count(edited), *paper])
    _write(out / CHANGES, log)

    by_rule = ", ".join(f"{rule} {n:,}" for rule, n in Counter(entry["rule"] for entry in log).most_common())
    notes = [
        "The rules are a reconstruction from the paper's description, so the counts can differ from its own.",
        f"{out / CHANGES} lists every change and drop: {by_rule or 'none'}.",
    ]
    return Table("QaEgo4Dv2", ["file", "rows", "kept", "edited", "paper rows", "paper kept"], lines, notes)


def _concise(text: str, kind: str, name: str, field: str, edits: list[Change]) -> str:
    for _ in range(_PASSES):
        start = text
        for rule, apply in ANSWER_RULES.items():
            if (new := apply(text, kind) or text) != text:
                edits.append(Change(name, rule, field, text, new))
                text = new
        if text == start:
            break
    return text


def _check_targets(files: Sequence[AnnotationFile], data: Path, out: Path) -> None:
    if not files:
        raise EgoqaError(f"{data}: found no QaEgo4D annotation file, such as annotations.test.json")
    names = Counter([CHANGES, MANIFEST, *(file.path.name for file in files)])
    for file in files:
        target = out / file.path.name
        if names[target.name] > 1:
            raise EgoqaError(
                f"{data}: two files would be written as {target.name}; name one file or folder with --data"
            )
        if os.path.exists(target) and (os.path.samefile(target, file.path) or not cleaning_of(target)):
            raise EgoqaError(f"{target}: already exists; write the cleaned files to another folder")


def _rewritten(entries: list[Any], rows: Sequence[Annotation], kept: Sequence[Annotation]) -> list[Any]:
    """The file's own objects, with only the changed fields replaced."""
    originals = {row.id: row for row in rows}
    cleaned = {}
    for row in kept:
        old = originals[row.id]
        fields = [("question", old.question, row.question), ("answer", old.answer, row.answer)]
        listed = choices_key(row.raw), old.choices, row.choices
        cleaned[id(row.raw)] = row.raw | {key: new for key, was, new in (*fields, listed) if new != was}
        if question_key(row.question) != question_key(old.question):
            cleaned[id(row.raw)].setdefault("sample_id", row.id)  # an id that is made from the wording would change
    result = []
    for entry in entries:
        if id(entry) in cleaned:
            result.append(cleaned[id(entry)])
        elif isinstance(turns := entry.get("conversations"), list):
            result.append(entry | {"conversations": [cleaned[id(turn)] for turn in turns if id(turn) in cleaned]})
    return result


def _write(path: Path, entries: Sequence[Any]) -> None:
    if path.suffix.lower() == ".jsonl":
        write_text(path, "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries))
    else:
        write_text(path, json.dumps(entries, ensure_ascii=False, indent=1) + "\n")
