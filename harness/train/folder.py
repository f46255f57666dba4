"""A training's folder, which can be opened after a kill at any moment.

The provenance is there from the start. Checkpoints are written aside and renamed into place. The adapter or model
appears at the top only when the training has finished, so an unfinished one cannot be evaluated by mistake.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.files import locked, read_table, replacing, write_text
from egoqa.harness.core.options import flag
from egoqa.harness.core.settings import Settings
from egoqa.harness.models.cached import TRAINING_FILE

FORMAT = 1

TrainingState = Literal["new", "unfinished", "finished"]

_CONFIGS = ("adapter_config.json", "config.json")
_RESUME_ONLY = ("optimizer", "scheduler.pt", "scaler.pt", "rng_state", "trainer_state.json", "pytorch_model_fsdp")
_SHAPE = {
    "fingerprint": str,
    "finished": bool,
    "step": int,
    "steps": int,
    "recipe": dict,
    "settings": dict,
    "outputs": list,
}
_CAUSES = {"identity": "its base model or --dtype differs", "data_digest": "its questions or frames differ"}


class OtherTraining(EgoqaError):
    """The folder holds a training with other settings, data or base weights."""

    def __init__(self, finding: str) -> None:
        super().__init__(
            f"{finding}. Give its own options to go on with it, choose another --out, or replace it with --overwrite"
        )
        self.finding = finding


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints, self.scratch = path / "checkpoints", path / ".saving"

    def require_ours(self) -> Json | None:
        """The provenance of the training that is here, or None for a new or empty folder."""
        if not (self.path / TRAINING_FILE).is_file():
            if self.path.exists() and (not self.path.is_dir() or any(self.path.glob("[!.]*"))):
                raise EgoqaError(f"{self.path} is in use and egoqa did not train into it; choose another --out")
            return None
        if (held := read_record(self.path)).get("checkpoint"):
            raise EgoqaError(f"{self.path} is one checkpoint of a training; choose another --out")
        return held

    def state(self, wanted: Json, overwrite: bool) -> TrainingState:
        """Raises where the folder holds something else. `overwrite` still resumes, so a command can be repeated."""
        if not (held := self.require_ours()):
            return "new"
        whole = held["finished"] and all((self.path / name).is_file() for name in held["outputs"])
        if not whole and not self._saved():
            return "new"  # there is nothing to lose
        same = held["fingerprint"] == wanted["fingerprint"]
        if not same and not overwrite:
            raise OtherTraining(f"{self.path} holds a different training ({_difference(held, wanted)})")
        return "unfinished" if same and not whole else "new" if overwrite else "finished"

    def latest(self) -> Path | None:
        """The checkpoint to go on from. Without its optimizer's state, only the very last one is of use."""
        records = {path: read_record(path) for path in self._saved()}
        usable = [path for path, record in records.items() if record["step"] == record["steps"] or _resumable(path)]
        return max(usable, key=lambda path: records[path]["step"], default=None)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with locked(self.path, "training into this folder"):
            self._clear_scratch()
            yield

    def begin(self, record: Json) -> None:
        """Remove what an earlier training wrote, and nothing else."""
        if (self.path / TRAINING_FILE).is_file():
            outputs = read_record(self.path)["outputs"]
            for file in [file for file in self.path.iterdir() if file.name in outputs]:
                file.unlink()
            for checkpoint in self._saved():
                self._discard(checkpoint)
        _write(self.path, record | {"finished": False, "step": 0, "outputs": []})

    def keep(self, saved: Path, name: str, record: Json) -> None:
        """Make a checkpoint of what the trainer has saved. Only the newest needs the optimizer's state."""
        (saved / "training_args.bin").unlink(missing_ok=True)  # a pickle, and the provenance says the same
        _write(saved, record | {"finished": False, "checkpoint": name, "outputs": []})
        for file in filter(Path.is_file, saved.iterdir()):
            with open(file, "rb+") as handle:
                os.fsync(handle.fileno())
        earlier = self._saved()
        self.checkpoints.mkdir(exist_ok=True)
        saved.rename(self.checkpoints / name)
        for checkpoint in earlier:
            if checkpoint.name.startswith("step-"):
                self._discard(checkpoint)
            else:
                _strip(checkpoint)

    def finish(self, last: Path) -> None:
        _strip(last)
        names = sorted(file.name for file in last.glob("[!.]*") if file.is_file() and file.name != TRAINING_FILE)
        record = read_record(last) | {"outputs": names}
        del record["checkpoint"]
        _write(self.path, record)
        for name in sorted(names, key=_CONFIGS.__contains__):  # nothing loads without its configuration
            with replacing(self.path / name) as scratch:
                shutil.copyfile(last / name, scratch)
        _write(self.path, record | {"finished": True})
        self._clear_scratch()

    def _saved(self) -> list[Path]:
        return [path for path in self.checkpoints.glob("*") if re.fullmatch(r"(epoch|step)-\d+", path.name)]

    def _discard(self, checkpoint: Path) -> None:
        """Renamed first: half of a checkpoint must never pass for one."""
        self.scratch.mkdir(exist_ok=True)
        gone = checkpoint.rename(self.scratch / checkpoint.name)
        gone.unlink() if gone.is_symlink() else shutil.rmtree(gone)

    def _clear_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)


def read_record(folder: Path) -> Json:
    record = read_table(file := folder / TRAINING_FILE)
    if isinstance(record.get("format"), int) and record["format"] > FORMAT:
        raise EgoqaError(f"{file}: format {record['format']} is newer than {FORMAT}; upgrade egoqa")
    if not all(isinstance(record.get(name), kind) for name, kind in _SHAPE.items()):
        raise EgoqaError(f"{file}: damaged, or not written by egoqa; choose another --out")
    return record


def _write(folder: Path, record: Json) -> None:
    write_text(folder / TRAINING_FILE, json.dumps(record, indent=1) + "\n")


def _resumable(checkpoint: Path) -> bool:
    return all(any(checkpoint.glob(name)) for name in ("optimizer.*", "scheduler.pt", "trainer_state.json"))


def _strip(checkpoint: Path) -> None:
    for file in checkpoint.iterdir():
        if file.name.startswith(_RESUME_ONLY):
            file.unlink()


def _difference(held: Json, wanted: Json) -> str:
    if held.get("task") != wanted["task"]:
        return f"its task is {held.get('task')}"
    for table in ("recipe", "settings"):
        theirs, ours = (Settings().recorded() | record[table] for record in (held, wanted))
        for name, value in theirs.items():
            if value != ours.get(name):
                return f"its {flag(name)} is {value}, not {ours.get(name)}"
    return next((cause for name, cause in _CAUSES.items() if held.get(name) != wanted[name]), "its prompts differ")
