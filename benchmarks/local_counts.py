"""Counts that do not depend on the machine, from Reflective Dialogue with tiny random models on the CPU.

Run: python benchmarks/local_counts.py passes --data DIR   (forward passes, as on an 80 GB card)
     python benchmarks/local_counts.py tokens --data DIR   (tokens computed, against zero-shot)
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from prefix_reuse import TEXT, VISION
from prefix_reuse_common import random_model, timed

from egoqa import api
from kit.tiny import NEWER

# In a process of its own, egoqa is told that it has Qwen3-VL-4B on a card of 80 GB: 8.9 GB of weights, and
# 147,456 bytes for each token.
_COUNT_PASSES = """
import sys, tempfile, torch
from egoqa import api
from egoqa.harness.models.hf import devices, estimates
from egoqa.harness.models.hf.reuse import engine, kv_cache

room = 80e9 - 8.9e9 - (3 << 29)
kv_cache.SharedKVCache.capacity = lambda self: room / 147_456
start = engine.Engine.__init__
def as_on_a_gpu(self, *given, **more):
    start(self, *given, **more)
    self._on_cpu = False
engine.Engine.__init__, engine.CPU_ROWS = as_on_a_gpu, engine.GPU_ROWS
devices.cards = lambda device: [devices.Card(80e9, (9, 0))]
estimates.ExactEstimates._bytes = lambda self, dtype: (8.9e9, 147_456)

passes = []
torch.nn.modules.module.register_module_forward_hook(
    lambda part, *_: passes.append(1) if type(part).__name__ == "Qwen3VLTextModel" else None
)
with tempfile.TemporaryDirectory() as folder:
    run = api.run("egocross", model="hf/" + sys.argv[1], data=sys.argv[2], method="rd", max_tokens=64, device="cpu",
                  cache=folder + "/cache", out=folder + "/run")
assert run.complete
print(len(passes), len(run.calls), sum(call.response.usage.output for call in run.calls.values()))
"""


def passes(given: argparse.Namespace, folder: Path) -> None:
    model = random_model("qwen3_vl", folder / "model", given.data, text=TEXT, vision=VISION)
    command = [sys.executable, "-c", _COUNT_PASSES, str(model), given.data]
    count, calls, tokens = map(int, subprocess.check_output(command, cwd=folder).split())
    print(f"{count:,} forward passes for {calls:,} calls and {tokens:,} reply tokens")


def tokens(given: argparse.Namespace, folder: Path) -> None:
    settings = {"data": given.data, "max_tokens": 16, "device": "cpu", "max_frames": given.frames}
    for family in given.architecture or NEWER:
        model = random_model(family, folder / family, given.data)
        rd = timed(folder / f"{family}-rd", model, method="rd", **settings)
        # Zero-shot shares only its system prompts, so the dry run's exact count of tokens is enough.
        zero = api.estimate("egocross", model=f"hf/{model}", cache=folder / "empty", **settings)["tokens"]
        zero_computed, prompts = zero["input"] - zero["cached"], sum(call.response.usage.input for call in rd.calls)
        print(
            f"{family}: RD computes {rd.computed:,} of its {prompts:,} tokens, and zero-shot {zero_computed:,}: "
            f"{rd.computed / zero_computed:.2f} times",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", choices=("passes", "tokens"))
    parser.add_argument("--data", required=True, type=os.path.abspath, help="the EgoCross folder")
    parser.add_argument("--architecture", action="append", choices=NEWER, help="tokens: only this one")
    parser.add_argument("--frames", type=int, help="tokens: at most so many for each question and example")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (passes if given.count == "passes" else tokens)(given, Path(folder))


if __name__ == "__main__":
    main()
