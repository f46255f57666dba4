"""A toy dataset, and runs of a real model on it that replay anywhere."""

import shutil
from pathlib import Path

from egoqa import api
from egoqa.cache.keys import Json
from egoqa.harness.runs.record import Run

FOLDER = Path(__file__).resolve().parent
MODEL = "hf/HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
METHODS = ("zero-shot", "icl", "rd")
# Few frames and words, for a CPU's sake.
SETTINGS: Json = {"model": MODEL, "max_frames": 2, "resolution": 336, "max_tokens": 64}
CAVEAT = (
    "This is a toy: SmolVLM2-500M answers 32 questions about drawn clips. "
    "The numbers say nothing about real video, or about which method is best."
)


def replayed() -> list[Run]:
    runs = []
    for method in METHODS:
        result = api.replay(FOLDER / "runs" / method)
        if not result.ok:
            raise api.EgoqaError("\n".join([f"the {method} demo does not replay", *result.misses, *result.differences]))
        runs.append(result.run)
    return runs


def live(out: Path, cache: str | None, watcher: api.Watcher) -> list[Run]:
    settings: Json = SETTINGS | {"data": FOLDER / "data", "cache": cache}
    return [api.run("table", method=method, out=out / method, watcher=watcher, **settings) for method in METHODS]


def copy_to(out: Path, with_runs: bool) -> None:
    """Copies what is not there yet, and changes nothing that is."""
    for part in ("data", "runs") if with_runs else ("data",):
        if not (out / part).exists():
            shutil.copytree(FOLDER / part, out / part, copy_function=shutil.copyfile)
        elif not all((out / part / path.name).exists() for path in (FOLDER / part).iterdir()):
            raise api.EgoqaError(f"{out / part} holds something else; choose another --out")
