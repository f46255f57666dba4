"""Whole runs on video against lmms-eval's: the first one, and then another model on the same clips.

    python benchmarks/video_runs.py FOOTAGE --lmms-eval PATH/TO/lmms-eval

FOOTAGE is any short video. It is scaled, encoded with x264's defaults and looped into one clip for each question. A
loopback model answers at once, so only the harnesses are timed, as they would be in front of a fast GPU server.
lmms-eval needs an environment of its own, with torchcodec, qwen-vl-utils and FFmpeg's libraries.
"""

import argparse
import json
import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import av
from timing import EGOQA, Timing, timed
from video_seek import RATE, repeat

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from kit.servers import OpenAIServer
from kit.videos import pictures_in

FRAMES = 32
SETS = {"small": ((480, 360), 24, 3.0), "1080p": ((1920, 1080), 8, 1.0)}  # size, clips, minutes
RUNS = {"first": "First run", "second": "Another model"}
# The fastest of the settings tried. Its frames then have about as many pixels as ours.
LMMS_ARGUMENTS = f"nframes={FRAMES},max_pixels=116000,api_key=none"
LMMS_VARIABLES = {
    "FORCE_QWENVL_VIDEO_READER": "torchcodec",
    "TORCHCODEC_NUM_THREADS": str(os.cpu_count()),
    "LMMS_IMAGE_ENCODE_FORMAT": "JPEG",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
}
LMMS_TASK = """
task: clips
dataset_path: json
dataset_kwargs: {data_files: {test: test.json}}
test_split: test
output_type: generate_until
doc_to_visual: !function utils.visual
doc_to_text: question
doc_to_target: answer
generation_kwargs: {max_new_tokens: 16}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
"""


def write_set(footage: Path, folder: Path, size: tuple[int, int], clips: int, minutes: float) -> None:
    piece = folder / "piece.mp4"
    with av.open(str(footage)) as source, av.open(str(piece), "w") as container:
        stream = container.add_stream("libx264", rate=RATE, width=size[0], height=size[1])
        for frame in source.decode(video=0):
            container.mux(stream.encode(av.VideoFrame.from_image(frame.to_image(width=size[0], height=size[1]))))
        container.mux(stream.encode(None))
    rows = []
    for number in range(clips):
        repeat(piece, clip := folder / f"{number}.mp4", minutes, title=str(number))  # so that no two files are equal
        rows.append({"clip": str(clip), "question": f"What is in clip {number}?", "A": "a", "B": "b", "answer": "A"})
    (folder / "test.json").write_text(json.dumps(rows))
    (folder / "task").mkdir()
    (folder / "task/clips.yaml").write_text(LMMS_TASK)
    (folder / "task/utils.py").write_text("def visual(row):\n    return [row['clip']]\n")


def commands(model: str, url: str, scratch: str, lmms_eval: str) -> dict[str, list[str]]:
    ours = [EGOQA, "run", "table", "--data", "test.json", "--model", f"openai/{model}", "--base-url", url]
    ours += ["--max-frames", str(FRAMES), "--cache", f"{scratch}/cache", "--out", f"{scratch}/{model}"]
    theirs = [lmms_eval, "--model", "async_openai", "--model_args", f"model={model},base_url={url},{LMMS_ARGUMENTS}"]
    theirs += ["--tasks", "clips", "--include_path", "task", "--output_path", f"{scratch}/lmms"]
    return {"egoqa": ours, "lmms-eval": theirs}


def measure(folder: Path, clips: int, repeats: int, lmms_eval: str) -> dict[tuple[str, str], list[Timing]]:
    """In turns, so that a busy machine slows both sides alike."""
    timings, shown = defaultdict(list), []

    def reply(body: dict) -> str:
        shown.append(len(pictures_in(body)))
        return "A"

    with OpenAIServer(reply, keep_bodies=False) as server:
        server.models = list(RUNS)
        for _ in range(repeats):
            with tempfile.TemporaryDirectory() as scratch:
                for model in RUNS:
                    for harness, command in commands(model, server.url, scratch, lmms_eval).items():
                        shown.clear()
                        timings[model, harness].append(timed(command, folder))
                        if shown.count(FRAMES) < clips:
                            raise SystemExit(f"{harness} did not send {FRAMES} frames of each clip: {shown}")
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("footage", type=Path)
    parser.add_argument("--lmms-eval", required=True, metavar="PROGRAM")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    given = parser.parse_args()
    for name, (size, clips, minutes) in SETS.items():
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(LMMS_VARIABLES, HF_HOME=f"{folder}/hf", XDG_STATE_HOME=folder)
            write_set(given.footage, Path(folder), size, clips, minutes)
            timings = measure(Path(folder), clips, given.repeats, given.lmms_eval)
        for model, label in RUNS.items():
            ours, theirs = (Timing(*map(median, zip(*timings[model, h], strict=True))) for h in ("egoqa", "lmms-eval"))
            print(
                f"{name}, {label.lower()}: egoqa {ours.seconds:.1f} s in {ours.megabytes:.0f} MB, lmms-eval "
                f"{theirs.seconds:.1f} s in {theirs.megabytes:.0f} MB: ratio {theirs.seconds / ours.seconds:.1f}"
            )


if __name__ == "__main__":
    main()
