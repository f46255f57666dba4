"""A first run on full-size frames against a vendor's loopback server: bytes sent, CPU seconds and peak memory.

    python benchmarks/hosted_large.py DATA openai/gpt-6-luna --method rd
    python benchmarks/hosted_large.py DATA openai/own --limit 200

DATA is an EgoCross folder. Options after the model go to `egoqa run`. The figures are those of the run's
process, without the server.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from kit.servers import AnthropicServer, GeminiServer, OpenAIServer  # noqa: E402

SERVERS = {"openai": OpenAIServer, "gemini": GeminiServer, "anthropic": AnthropicServer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    given, options = parser.parse_known_args()
    kind = SERVERS[given.model.partition("/")[0]]
    with kind(lambda body: "Final Answer: A", keep_bodies=False) as server, tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "egoqa.cli", "run", "egocross", "--model", given.model, "--yes", *options]
        command += ["--data", str(given.data.resolve()), "--base-url", server.url, "--cache", "cache", "--out", "run"]
        environment = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
        environment |= {"PYTHONPATH": str(ROOT / ".dev"), "XDG_STATE_HOME": folder}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        _, status, used = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"the run ended with status {os.waitstatus_to_exitcode(status)}, after {server.calls:,} calls")
    print(
        f"{given.model} {' '.join(options)}: {server.calls:,} calls, "
        f"{server.received / 1e9:.2f} GB sent, {used.ru_utime + used.ru_stime:.1f} CPU s, "
        f"peak memory {used.ru_maxrss / 1e3:.0f} MB"
    )


if __name__ == "__main__":
    main()
