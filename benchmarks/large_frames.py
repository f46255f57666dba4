"""A cached RD run on large frames against small ones, and the times of `data check` and `view`.

python benchmarks/large_frames.py SMALL LARGE

SMALL and LARGE are EgoCross folders with the same questions, whose frames differ in size. Each line gives the time on
the clock and the CPU time, which depends less on the machine's load.
"""

import argparse
import os
import resource
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from timing import EGOQA, timed

ROOT = Path(__file__).resolve().parents[1]
REPEATS = 5


class Seconds(NamedTuple):
    clock: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.clock:.2f} s ({self.cpu:.2f} s of CPU)"


def measured(arguments: list[str], work: Path) -> Seconds:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    clock = timed(["env", f"PYTHONPATH={ROOT / '.dev'}:{work}", EGOQA, *arguments], work).seconds
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Seconds(clock, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def median(times: list[Seconds]) -> Seconds:
    return Seconds(*map(statistics.median, zip(*times, strict=True)))


def install_model(work: Path) -> None:
    shutil.copy(Path(__file__).with_name("large_frames_model.py"), work)
    (package := work / "instant-0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: instant\nVersion: 0\n")
    (package / "entry_points.txt").write_text("[egoqa.providers]\ninstant = large_frames_model:Instant\n")


def rd_run(data: Path, out: str, *more: str) -> list[str]:
    return ["run", "egocross", "--model", "instant/m", "--method", "rd", "--data", str(data), "--out", out, *more]


def main(small: Path, large: Path, work: Path) -> None:
    os.environ |= {"EGOQA_CACHE": str(work / "cache"), "XDG_STATE_HOME": str(work / "state")}
    install_model(work)
    cached: dict[Path, list[Seconds]] = {small: [], large: []}
    for data in cached:
        print(f"first run on {data.name}: {measured(rd_run(data, data.name), work)}", flush=True)
    for n in range(REPEATS):
        for data, times in cached.items():
            times.append(measured(rd_run(data, f"{data.name}-{n}", "--offline"), work))
    one, other = median(cached[large]), median(cached[small])
    ratios = f"{one.clock / other.clock:.2f} times as long ({one.cpu / other.cpu:.2f} by CPU)"
    print(f"cached RD run, large and small: {one} against {other}; {ratios}", flush=True)
    for name, command in {"data check": ["data", "check", "egocross"], "view": ["view", large.name]}.items():
        print(f"{name}: {measured([*command, '--data', str(large)], work)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("small", type=Path)
    parser.add_argument("large", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(given.small.resolve(), given.large.resolve(), Path(folder))
