"""Each method on a whole EgoCross folder against a loopback server: its estimate, its calls, and its replay.

python benchmarks/methods_whole.py DATA FOLDER

The replies and the embeddings are stand-ins, so there is no accuracy to report.
"""

import random
import shutil
import sys
import time
from pathlib import Path

from egoqa import api
from egoqa.harness.models import PROVIDERS
from egoqa.suites.files import read_suite

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from kit.servers import OpenAIServer

ROUTED = next(row for row in read_suite("egocross-methods").rows if row.name == "route").settings["method_option"]
RUNS = {
    "zero-shot": {},
    "frames by question": {"frames_by": "question", "max_frames": 4},
    "frames by time": {"frames_by": "time"},
    "verify": {"method": "verify"},
    "pairwise": {"method": "pairwise"},
    "locate": {"method": "locate"},
    "similar": {"method": "similar"},
    "route": {"method": "route", "method_option": ROUTED},
}


def main(data: Path, folder: Path) -> None:
    PROVIDERS.built_in["embed"] = "kit.embeddings:Colours"
    luck = random.Random(0)
    with OpenAIServer(lambda body: "Frames: 2\nFinal Answer: A", keep_bodies=False) as server:
        server.logprobs = lambda body: {word: -2 * luck.random() for word in ("A", "B", "C", "D", "Yes", "No")}
        for name, own in RUNS.items():
            cache, start = folder / "cache", time.process_time()
            settings = {"model": "openai/stand-in", "base_url": server.url, "data": data, "cache": cache, **own}
            estimate = api.estimate("egocross", **settings)
            run = api.run("egocross", out=folder / name, **settings)
            shutil.rmtree(cache)
            bound = "at least " if estimate["at_least"] else ""
            embeddings = sum(call.phase == "embeddings" for call in run.calls.values())
            print(
                f"{name}: estimated {bound}{estimate['calls']:,}, made {run.spent.calls:,} ({embeddings:,} embed),",
                f"replays: {api.replay(folder / name).ok}, {time.process_time() - start:.0f} CPU seconds",
                *api.summarize(run)["remarks"],
                sep="\n  ",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
