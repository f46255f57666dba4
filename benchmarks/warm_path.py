"""A fully cached RD run, `score` and `--help`, against reading the frames and against Inspect.

python benchmarks/warm_path.py DATA [--inspect PATH/TO/inspect]

DATA is an EgoCross folder. Inspect is `pip install inspect-ai`, best in an environment of its own.
"""

import argparse
import hashlib
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from timing import EGOQA, timed

from egoqa import api

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from kit.servers import OpenAIServer

REPEATS = 5


def hashing_seconds(paths: set[str]) -> float:
    start = time.perf_counter()
    for path in paths:
        hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return time.perf_counter() - start


def inspect_seconds(program: str, run: api.Run, work: Path) -> float:
    """The same 957 conversations from Inspect's cache. The dialogues are given to it ready-made."""
    rows = [
        [
            {"role": m.role, "parts": [p if isinstance(p, str) else [p.path] for p in m.parts]}
            for m in call.request.messages
        ]
        for call in run.calls.values()
        if call.phase == "answers"
    ]
    (work / "conversations.json").write_text(json.dumps(rows))
    (work / "task.py").write_text(Path(__file__).with_name("warm_path_inspect.py").read_text())
    os.environ |= {"INSPECT_CACHE_DIR": str(work / "inspect"), "XDG_DATA_HOME": str(work / "inspect-data")}
    command = [program, "eval", "task.py", "--no-log-images", "--display", "none"]
    timed(command, work)
    calls = (work / "model-calls").stat().st_size
    seconds = timed(command, work).seconds
    if calls != len(rows) or (work / "model-calls").stat().st_size != calls:
        raise SystemExit("Inspect did not answer every question once, and then from its cache")
    return seconds


def main(data: Path, inspect: str | None, work: Path) -> None:
    os.environ |= {"EGOQA_CACHE": str(work / "cache"), "XDG_STATE_HOME": str(work / "state")}
    with OpenAIServer(keep_bodies=False) as server:
        model = "openai/gpt-4o-mini"  # priced, as most are; the loopback server bills nothing
        run = api.run("egocross", model=model, base_url=server.url, data=data, method="rd", out=work / "run", yes=True)
        frames = {part.path for call in run.calls.values() for part in call.request.media()}
        command = [EGOQA, "run", "egocross", "--model", model, "--base-url", server.url, "--method", "rd"]
        command += ["--data", str(data)]
        warm, hashing = [], []
        for n in range(REPEATS):
            warm.append(timed([*command, "--out", f"warm{n}"], work))
            hashing.append(hashing_seconds(frames | {f.path for s in run.support for f in s.frames}))
        if server.calls != len(run.calls):
            raise SystemExit("the cached runs made calls")

    def median(*command: str) -> float:
        return statistics.median(timed(command, work).seconds for _ in range(REPEATS))

    cached, read = statistics.median(t.seconds for t in warm), statistics.median(hashing)
    helping, scoring = median(EGOQA, "--help"), median(EGOQA, "score", "run")
    print(f"cached RD run, {len(run.records)} questions: {cached:.2f} s, {max(t.megabytes for t in warm):.0f} MB")
    print(f"reading and hashing its frames: {read:.2f} s; the run takes {cached / read:.1f} times that")
    print(f"egoqa --help: {helping:.3f} s; score: {scoring:.2f} s; replay: {median(EGOQA, 'replay', 'run'):.2f} s")
    if inspect:
        theirs = median(inspect, "--help")
        print(
            f"inspect --help: {theirs:.2f} s; --help is {theirs / helping:.1f} times as fast, "
            f"score {theirs / scoring:.1f} times"
        )
        theirs = inspect_seconds(inspect, run, work)
        print(f"Inspect, cached: {theirs:.1f} s; egoqa is {theirs / cached:.1f} times as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--inspect")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.data.resolve(), arguments.inspect, Path(folder))
