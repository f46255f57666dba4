"""A small RD run with the real SmolVLM2 on the CPU, against llama.cpp's server.

Run: python benchmarks/local_cpu.py --data DIR --llama-server PROGRAM --gguf MODEL.gguf --mmproj MMPROJ.gguf

docs/performance.md says how the server was built and the files were converted.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from egoqa import api

MODEL = "hf/HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
WORK = ["--method", "rd", "--domain", "animal", "--type", "interaction identification"]
WORK += ["--limit", "8", "--support-size", "4"]


class Result(NamedTuple):
    seconds: float  # the whole command
    in_calls: float
    computed: int  # prompt tokens
    frames: int  # distinct ones


def run(data: str, options: Sequence[str]) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", "from egoqa.cli import main; main()", "run", "egocross", "--data", data]
        start = time.perf_counter()
        done = subprocess.run(
            [*command, *WORK, *options, "--cache", "cache", "--out", "run"], cwd=folder, capture_output=True
        )
        seconds = time.perf_counter() - start
        if done.returncode:
            raise SystemExit(done.stderr.decode())
        calls = sorted(api.read_run(Path(folder, "run")).calls.values(), key=lambda call: call.label)
    responses = [call.response for call in calls]
    return Result(
        seconds,
        sum(response.latency for response in responses),
        sum(response.usage.input - response.usage.cached for response in responses),
        len({part.digest for call in calls for part in call.request.media()}),
    )


def show(name: str, result: Result) -> None:
    print(
        f"{name}: {result.seconds:.1f} s, of which {result.in_calls:.1f} s in calls; {result.frames} frames, "
        f"{result.computed:,} computed tokens at {1000 * result.in_calls / result.computed:.1f} ms",
        flush=True,
    )


def compare(ours: Result, theirs: Result) -> None:
    whole, calls = theirs.seconds / ours.seconds, theirs.in_calls / ours.in_calls
    print(f"{whole:.2f} times as fast for the whole command, and {calls:.2f} times in the calls", flush=True)


@contextmanager
def llama_server(given: argparse.Namespace) -> Iterator[str]:
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    command = [given.llama_server, "--model", given.gguf, "--mmproj", given.mmproj, "--offline", "--parallel", "1"]
    command += ["--ctx-size", "8192", "--threads", str(os.cpu_count()), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*command, *given.llama_flag], stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.05)
            else:
                raise SystemExit(f"the server ended with status {server.returncode}")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def against_llama(given: argparse.Namespace) -> None:
    """llama.cpp makes two tiles of 64 tokens from a frame and egoqa one, so it gets half as many frames."""
    start = time.perf_counter()
    with llama_server(given) as url:
        options = ["--model", "openai/smolvlm2", "--base-url", url, "--concurrency", "1", "--max-frames", "1"]
        theirs = run(given.data, [*options, "--max-pixels", "128000", "--temperature", "0", "--max-tokens", "16"])
        theirs = theirs._replace(seconds=time.perf_counter() - start)
    show("llama.cpp, bfloat16", theirs)
    ours = run(given.data, ["--model", MODEL, "--max-frames", "2", "--dtype", "bfloat16", "--max-tokens", "16"])
    show("egoqa, bfloat16", ours)
    compare(ours, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, type=os.path.abspath, help="the EgoCross folder")
    parser.add_argument("--llama-server", required=True, help="the program")
    parser.add_argument("--gguf", required=True, help="SmolVLM2-256M in bfloat16")
    parser.add_argument("--mmproj", required=True, help="its vision tower in bfloat16")
    parser.add_argument("--llama-flag", action="append", default=[], help="one more argument for the server")
    against_llama(parser.parse_args())


if __name__ == "__main__":
    main()
