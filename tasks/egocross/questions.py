"""EgoCross's test, answers and support files: finding them wherever people keep them, and reading their rows."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from egoqa.cache.keys import Json
from egoqa.errors import BadCell, EgoqaError, NotFound, noted_in
from egoqa.harness.core.files import folder_of, names_in, read_json, the_one
from egoqa.harness.core.sample import LETTERS, Frame, Sample, id_text
from egoqa.harness.core.task import Source
from egoqa.tasks.egocross.taxonomy import DOMAINS

_OPTION = re.compile(r"\s*\(?([A-Za-z])\s?[.:)]\s*(\S.*)", re.DOTALL)
_ANSWER = re.compile(r"\(?([A-Za-z])(?:[.:)].*)?", re.DOTALL)

_USUAL_STEP = 2.0  # seconds between frames
# Where a file's name holds its number in the source video: the seconds from one number to the next.
# The dataset card's rates contradict the spans that the questions state. These fit them.
_SECONDS_PER_NUMBER = {
    "CholecTrack20": 1 / 25,
    "EgoSurgery": 2.0,
    "ENIGMA": 1 / 30,
    "EgoPet": 1 / 25,
    "ExtrameSportFPV": 1 / 25,
}
_NUMBER = re.compile(r"_(\d{1,9})\.\w+$")

_QUESTIONS = "egocross_testbed_imgs"
_ANSWERS = "egocross_testbed_answers"
_TESTBED = "egocross_testbed"
_SUPPORT = "EgoCross_support_set"
_FRAME_DEPTH = 6  # <Dataset>/generated/<video>/frames/<question>/<frame>, and frames/<Dataset>/... in the support set


def read_test(source: Source, open_ended: bool) -> list[Sample]:
    path, answers_path = _test_files(source.data)
    folder = str(folder_of(path))
    pairs = _each_row(path, source, lambda row: (_test_sample(row, path, folder), row))
    rows = {sample.id: row for sample, row in pairs}
    if answers_path and answers_path != path:
        before = len(source.problems)
        listed = _each_row(answers_path, source, lambda row: (_id(row), row))
        repeated = [name for name, count in Counter(name for name, _ in listed).items() if count > 1]
        source.problems += [f"{answers_path}: question {name}: duplicate id" for name in repeated]
        rows = dict(listed)
        if len(source.problems) > before:
            return [sample for sample, _ in pairs]
    keyed = answers_path or any("correct_option_letter" in row for row in rows.values())
    owners = {_signature(row): sample.id for sample, row in pairs}
    samples = []
    for sample, row in pairs:
        with noted_in(source.problems, f"{answers_path or path}: question {sample.id}"):
            # A question may have been reworded, but an answer that is plainly another's means that ids have shifted.
            if (theirs := _signature(rows.get(sample.id, row))) != _signature(row) and theirs in owners:
                raise BadCell(f"this row is about question {owners[theirs]} of the questions file")
            if keyed:
                sample = _with_answer(sample, rows.get(sample.id), open_ended)
        samples.append(replace(sample, options=()) if open_ended else sample)
    return samples


def read_support(source: Source) -> list[Sample]:
    samples = []
    counts: Counter[str] = Counter()
    for path in _support_files(source):
        for sample in _each_row(path, source, partial(_support_sample, path=path)):
            # Counted within the domain, so that train.json and train_<domain>.json give the same ids.
            counts[sample.domain] += 1
            samples.append(replace(sample, id=f"{sample.domain}-{counts[sample.domain]}"))
    return samples


def _test_files(data: Path) -> tuple[Path, Path | None]:
    """The questions file, and the answers file if there is one. The answers file has the questions too."""
    if data.is_file():
        if data.stem == _ANSWERS:
            return _named(data.parent, _QUESTIONS) or data, data
        return data, _named(data.parent, _ANSWERS)
    for folders in ([data], [data / _TESTBED], _subfolders(data)):
        found = [file for folder in folders if (file := _named(folder, _QUESTIONS) or _named(folder, _ANSWERS))]
        if path := the_one(found, "name one with --data"):
            return path, _named(path.parent, _ANSWERS)
    raise EgoqaError(f"{data}: no {_QUESTIONS}.json here or one folder down. `egoqa data download egocross` fetches it")


def _support_files(source: Source) -> list[Path]:
    """train.json, or where that is absent the files of the single domains."""
    start = source.support or source.data
    if start.is_file() and (source.support or start.name.startswith("train")):
        return [start]
    folder = folder_of(start).resolve()
    places = [[folder], [folder / _SUPPORT], _subfolders(folder)]
    if not source.support and (start.is_file() or _named(folder, _QUESTIONS) or _named(folder, _ANSWERS)):
        places.append([folder.parent / _SUPPORT])
    for folders in places:
        if found := the_one([*filter(_support_in, folders)], "name one with --support-data"):
            return _support_in(found)
    raise NotFound(f"{start}: cannot find the support set ({_SUPPORT}/train.json); name it with --support-data")


def _frame_path(written: str, folder: str) -> str:
    """`folder` holds the file that names the frame. Strings, not Paths: there are 12,000 frames."""
    path = written.strip().replace("\\", "/")
    if path.startswith(f"/{_TESTBED}/"):
        return folder + path[len(_TESTBED) + 1 :]
    if os.path.exists(direct := os.path.join(folder, path)):
        return direct
    # Written on another machine, or relative to another folder: the end of the path is still the same.
    moved = os.path.join(folder, *path.split("/")[-_FRAME_DEPTH:])
    return moved if os.path.exists(moved) else direct


def _named(folder: Path, stem: str) -> Path | None:
    return the_one(
        [path for suffix in (".json", ".jsonl") if os.path.isfile(path := folder / (stem + suffix))], "keep one"
    )


def _support_in(folder: Path) -> list[Path]:
    whole = _named(folder, "train")
    parts = [_named(folder, f"train_{domain}") for domain in ("animal", "industry", "xsports", "surgery")]
    return [whole] if whole else [part for part in parts if part]


def _subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in names_in(folder) if os.path.isdir(folder / name)]


def _each_row(path: Path, source: Source, read: Callable[[Json], Any]) -> list[Any]:
    found = []
    for number, row in enumerate(read_json(path, list), 1):
        where = f"question {row['id']}" if isinstance(row, dict) and "id" in row else f"row {number}"
        with noted_in(source.problems, f"{path}: {where}"):
            if not isinstance(row, dict):
                raise BadCell("not a JSON object")
            found.append(read(row))
    return found


def _test_sample(row: Json, path: Path, folder: str) -> Sample:
    dataset = _text(row, "dataset")
    if dataset not in DOMAINS:
        raise BadCell(f"unknown dataset {dataset!r}; expected one of {', '.join(DOMAINS)}")
    written = _texts(row, "video_path")
    return Sample(
        _id(row),
        _text(row, "question_text"),
        _options(_texts(row, "options")),
        domain=DOMAINS[dataset],
        type=_text(row, "question_type").lower() if row.get("question_type") else None,
        category=_text(row, "primary_category") if row.get("primary_category") else None,
        video=_source_video(dataset, written[0]),
        frames=_frames(dataset, written, folder, support=False),
        origin=str(path),
    )


def _with_answer(sample: Sample, row: Json | None, open_ended: bool) -> Sample:
    if row is None:
        raise BadCell("it has no row here")
    if "options" in row and _options(_texts(row, "options")) != sample.options:
        raise BadCell("its options differ from those in the questions file")
    answer = _letter(_text(row, "correct_option_letter"), sample.options)
    if open_ended:
        stated = "" if row.get("answer_text") is None else str(row["answer_text"]).strip()
        answer = stated or sample.options[LETTERS.index(answer)]
    detail = _text(row, "detailed_answer") if row.get("detailed_answer") and open_ended else None
    alias = id_text(row["question_id"]) if row.get("question_id") else None
    return replace(sample, answer=answer, detail=detail, alias=alias)


def _support_sample(row: Json, path: Path) -> Sample:
    turns = row.get("messages")
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise BadCell("`messages` must be a list of turns")
    user, assistant = ([turn for turn in turns if turn.get("role") == role] for role in ("user", "assistant"))
    if len(user) != 1 or len(assistant) != 1:
        raise BadCell("`messages` must have one user turn and one assistant turn")
    text, written = _text(user[0], "content"), _texts(row, "images")
    if text.count("<image>") != len(written):
        raise BadCell(f"it has {text.count('<image>')} <image> marks for {len(written)} images")
    lines = [line.strip() for line in text.replace("<image>", "").split("\n") if line.strip()]
    starts = [n for n, line in enumerate(lines) if n and (found := _OPTION.match(line)) and found[1] in "Aa"]
    if not starts:
        raise BadCell("no options follow the question")
    options = _options(lines[starts[-1] :])
    dataset = next((name for name in reversed(written[0].replace("\\", "/").split("/")) if name in DOMAINS), "")
    domain = _text(row, "domain").lower() if row.get("domain") or not dataset else DOMAINS[dataset]
    if domain not in DOMAINS.values():
        raise BadCell(f"unknown domain {domain!r}; expected one of {', '.join(dict.fromkeys(DOMAINS.values()))}")
    return Sample(
        "",
        "\n".join(lines[: starts[-1]]),
        options,
        _letter(_text(assistant[0], "content"), options),
        domain,
        video=_source_video(dataset or domain, written[0]),
        frames=_frames(dataset, written, str(folder_of(path)), support=True),
        origin=str(path),
    )


def _frames(dataset: str, written: Sequence[str], folder: str, support: bool) -> tuple[Frame, ...]:
    paths = [_frame_path(path, folder) for path in written]
    return tuple(map(Frame, paths, frame_times(dataset, paths, support)))


def frame_times(dataset: str, paths: Sequence[str], support: bool) -> list[float]:
    """Seconds from the first frame. These rules fit the spans that questions state; the dataset card's rates do not."""
    in_order = [position * _USUAL_STEP for position in range(len(paths))]
    first = _NUMBER.search(paths[0]) if paths else None
    # frame_00000, frame_00001, ... count the question's own frames, not the source's.
    counted = first is not None and len(first[1]) == 5 and first[1].startswith("0")
    if counted or dataset not in (_SECONDS_PER_NUMBER if support else ("CholecTrack20", "EgoSurgery")):
        return in_order
    numbers = [int(found[1]) for path in paths if (found := _NUMBER.search(path))]
    if len(numbers) < len(paths) or any(later < earlier for earlier, later in pairwise(numbers)):
        return in_order
    return [round((number - numbers[0]) * _SECONDS_PER_NUMBER[dataset], 3) for number in numbers]


def _source_video(dataset: str, frame: str) -> str:
    """From .../<video>/frames/<question>/<frame>, else the frame's own folder."""
    folders = ["", *frame.replace("\\", "/").split("/")[:-1]]
    return f"{dataset}/{folders[-3] if len(folders) > 3 and folders[-2] == 'frames' else folders[-1]}"


def _signature(row: Json) -> tuple[str, ...]:
    """The wording and the frames' folder, since many questions differ only in their frames."""
    frames = row.get("video_path")
    first = str(frames[0]) if isinstance(frames, list) and frames else ""
    return str(row.get("question_text")).strip(), *first.replace("\\", "/").split("/")[-4:-1]


def _options(written: Sequence[str]) -> tuple[str, ...]:
    found = [_OPTION.match(option) for option in written]
    if "".join(match[1].upper() if match else "?" for match in found) != LETTERS[: len(found)]:
        raise BadCell("its options must read `A: text`, `B: text` and so on, in order")
    return tuple(match[2].strip() for match in found if match)


def _letter(text: str, options: Sequence[str]) -> str:
    found = _ANSWER.fullmatch(text)
    if not found or found[1].upper() not in LETTERS[: len(options)]:
        raise BadCell(f"the answer {text!r} is not one of its options' letters")
    return found[1].upper()


def _id(row: Json) -> str:
    if type(row.get("id")) not in (int, float, str) or not id_text(row["id"]):
        raise BadCell("`id` is missing, or is not a number or text")
    return id_text(row["id"])


def _text(row: Json, key: str) -> str:
    if not isinstance(value := row.get(key), str) or not value.strip():
        raise BadCell(f"`{key}` is missing, empty or not text")
    return value.replace("\r\n", "\n").strip()


def _texts(row: Json, key: str) -> list[str]:
    if not isinstance(value := row.get(key), list) or not value or not all(isinstance(item, str) for item in value):
        raise BadCell(f"`{key}` must be a list of texts, and not empty")
    return value
