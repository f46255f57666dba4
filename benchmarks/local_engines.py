"""One run under hf/ and under vllm/, each from an empty cache, on a GPU if there is one.

Run: python benchmarks/local_engines.py MODEL TASK [OPTIONS OF `egoqa run`]

For example: python benchmarks/local_engines.py Qwen/Qwen3-VL-4B-Instruct egocross --data DIR --method rd
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from egoqa import api


class Result(NamedTuple):
    seconds: float  # the whole command
    in_calls: float
    replies: dict[str, str | None]


def timed(model: str, options: Sequence[str]) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", "from egoqa.cli import main; main()", "run", *options, "--model", model]
        start = time.perf_counter()
        done = subprocess.run([*command, "--cache", f"{folder}/cache", "--out", f"{folder}/run"], capture_output=True)
        seconds = time.perf_counter() - start
        if done.returncode:
            raise SystemExit(done.stderr.decode())
        run = api.read_run(Path(folder, "run"))
    responses = [call.response for call in run.calls.values() if not call.phase.is_grading]
    in_calls = sum(response.latency for response in responses)
    tokens, cached, output = (sum(getattr(r.usage, kind) for r in responses) for kind in ("input", "cached", "output"))
    print(
        f"{model} on {responses[0].device} in {run.header.identity['dtype']}: {seconds:.1f} s, of which "
        f"{in_calls:.1f} s in {len(responses)} calls; {tokens:,} tokens in, {tokens - cached:,} of them computed, "
        f"and {output:,} out",
        flush=True,
    )
    return Result(seconds, in_calls, {record.id: record.reply for record in run.records})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("name", metavar="MODEL", help="a hub name or a folder, without hf/")
    given, options = parser.parse_known_args()
    ours, theirs = (timed(f"{engine}/{given.name}", options) for engine in ("hf", "vllm"))
    same = sum(reply == theirs.replies[question] for question, reply in ours.replies.items())
    print(
        f"hf/ is {theirs.seconds / ours.seconds:.2f} times as fast for the whole command, and "
        f"{theirs.in_calls / ours.in_calls:.2f} times in the calls. {same} of {len(ours.replies)} replies are the same."
    )


if __name__ == "__main__":
    main()
