"""A toy dataset, runs of a real model on it that replay anywhere, and what `egoqa demo` prints about them."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from egoqa import api
from egoqa.cache.keys import Json
from egoqa.harness.report.compare.comparison import Comparison
from egoqa.harness.report.compare.tables import score_tables
from egoqa.harness.report.measures import ACCURACY
from egoqa.harness.report.table import Table, percent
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
_EXPLANATION = (
    "zero-shot just asks. icl first shows solved examples. rd (Reflective Dialogue) first has the model answer them, "
    "hear the verdicts and reflect. A model this small is misled by examples: most of its mistakes repeat the answer "
    "of one."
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


def summary_table(compared: Comparison) -> Table:
    """The scores, with each method's paired test against the first."""
    [scores], baseline = score_tables(compared), compared.rows[0]
    tests = {pair.run: pair.test for pair in compared.pairs if pair.against == baseline.name}
    gaps = {name: f"{ACCURACY.scale.gap(test.difference)}, {test.verdict}" for name, test in tests.items() if test}
    chance = percent(base.chance if (base := baseline.summary.baselines) else None).text
    return replace(
        scores,
        title=f"{scores.title} (chance is {chance})",
        columns=[*scores.columns, f"Against {baseline.name}"],
        rows=[[*row, gaps.get(str(row[0]), "")] for row in scores.rows],
        notes=[_EXPLANATION],
    )


def next_steps(folder: Path | None) -> str:
    """`folder` holds the toy's data and runs, if they have been copied."""
    data, runs = (shlex.quote(str((folder or Path("toy")) / part)) for part in ("data", "runs"))
    copy = {"Copy the toy. Its data folder is a pattern for your own clips:": "egoqa demo --out toy"}
    steps = ({} if folder else copy) | {
        "Write report.html, with every frame, reply and dialogue:": f"egoqa view {runs} --data {data}",
        "See what a hosted model would cost, with no key:": (
            f"egoqa run table --data {data} --model openai/gpt-6-luna --dry-run"
        ),
    }
    return "\n".join(["Try next", *(f"  {about}\n    {command}" for about, command in steps.items())])
