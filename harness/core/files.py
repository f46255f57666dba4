"""Reading users' text files, and writing ours so that no reader sees half of one."""

import io
import json
import math
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from egoqa.cache.digests import examine
from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core import limits

AnyPath = str | os.PathLike[str]

LFS_POINTER = b"version https://git-lfs"
LFS_ADVICE = "a Git LFS pointer, not the file itself; run `git lfs pull` or download the data again"


def user_path(path: AnyPath) -> Path:
    """As a shell reads it. `Path.expanduser` would raise for `~data`."""
    return Path(os.path.expanduser(path))


def folder_of(place: Path) -> Path:
    return place if os.path.isdir(place) else place.parent


def names_in(folder: AnyPath) -> list[str]:
    """Sorted, without the hidden ones. A folder that cannot be listed, such as lost+found, has none."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except (OSError, ValueError):
        return []


def read_bytes(path: str | Path, limit: int = limits.TEXT_FILE_BYTES) -> bytes:
    try:
        examine(path, limit)
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise EgoqaError(f"{path}: {error.strerror}") from None
    if data.startswith(LFS_POINTER):
        raise EgoqaError(f"{path}: {LFS_ADVICE}")
    return data


def decode(data: bytes, name: object) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise EgoqaError(f"{name}: not UTF-8 text (at byte {error.start}); save it as UTF-8") from None


def parse_json(text: str, name: object) -> Any:
    def no_repeats(pairs: list[tuple[str, Any]]) -> Json:
        found: Json = {}
        for key, value in pairs:
            if found.setdefault(key, value) is not value and found[key] != value:
                raise EgoqaError(f"{name}: the key {key!r} is repeated with different values")
        return found

    try:
        return _shallow(json.loads(text, object_pairs_hook=no_repeats), name)
    except RecursionError:
        raise _too_deep(name) from None
    except ValueError as error:
        raise EgoqaError(f"{name}: not valid JSON: {error}") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


parse_line = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode
"""For the lines of files that egoqa wrote. Raises ValueError."""


def parse_json_or_lines(text: str, name: object) -> Any:
    """One JSON value, or a list of them where the name ends in .jsonl."""
    if not str(name).lower().endswith(".jsonl") or text.lstrip().startswith("["):
        return parse_json(text, name)
    lines = enumerate(io.StringIO(text, newline=None), 1)
    return [parse_json(line.rstrip(), f"{name}, line {number}") for number, line in lines if line.strip()]


def read_json(path: Path) -> Any:
    return parse_json_or_lines(decode(read_bytes(path), path), path)


def read_rows(path: Path) -> list[Any]:
    """A JSON list, or a .jsonl file."""
    rows = read_json(path)
    if not isinstance(rows, list):
        raise EgoqaError(f"{path}: expected a JSON list of rows")
    return rows


def read_table(path: Path) -> Json:
    """A TOML file, or a JSON object where the name ends in .json."""
    if path.suffix.lower() == ".json":
        if not isinstance(table := read_json(path), dict):
            raise EgoqaError(f"{path}: expected a JSON object")
        return table
    try:
        return dict(_shallow(tomllib.loads(decode(read_bytes(path), path)), path))
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        raise EgoqaError(f"{path}: not valid TOML: {error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` once the block has finished."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with open(scratch, "rb+") as file:
                os.fsync(file.fileno())
            os.replace(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise EgoqaError(f"{path}: cannot write: {error.strerror or error}") from None


@contextmanager
def locked(folder: Path, activity: str) -> Iterator[None]:
    """Makes the folder, and keeps other processes from doing `activity` there meanwhile."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise EgoqaError(f"{folder}: another process is {activity}") from None
    except OSError as error:
        raise EgoqaError(f"{folder}: cannot write: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        # A lone surrogate in a model's reply becomes its JSON escape.
        scratch.write_bytes(text.encode(errors="backslashreplace"))


def _shallow(value: Any, name: object) -> Any:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limits.NESTING):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        if not (level := [child for child in children if isinstance(child, (dict, list))]):
            return value
    raise _too_deep(name)


def _too_deep(name: object) -> EgoqaError:
    return EgoqaError(f"{name}: nested deeper than the limit of {limits.NESTING} levels")
