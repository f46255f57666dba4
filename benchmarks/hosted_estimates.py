"""The estimates of docs/cost.md, with no key or network.

    python benchmarks/hosted_estimates.py EGOCROSS_DIR

The QaEgo4D files are made up here, with the sizes of the real ones: an estimate counts a clip's frames and does not
decode them. They have 500 questions on 148 clips, as ReKV's file has, and 1,850 on 166, as the test set has.
"""

import json
import sys
import tempfile
from pathlib import Path

import av
from PIL import Image

from egoqa import api

PRO, SOL, SONNET = "gemini/gemini-3.1-pro-preview", "openai/gpt-6.2-sol", "anthropic/claude-sonnet-5-6"
PLAIN, BATCH, FLEX = {"context_cache": False}, {"batch": True}, {"flex": True, "concurrency": 64}


def write_clip(path: Path) -> None:
    """Black frames of 4:3. The title makes each file a clip of its own."""
    with av.open(path, "w") as container:
        container.metadata["title"] = path.stem
        stream = container.add_stream("mpeg4", rate=1, width=640, height=480)
        black = av.VideoFrame.from_image(Image.new("RGB", (640, 480))).reformat(format="yuv420p")
        for second in range(40):
            black.pts = second
            container.mux(stream.encode(black))
        container.mux(stream.encode())


def write_questions(folder: Path, questions: int, clips: int) -> Path:
    (folder / "v1/clips").mkdir(parents=True)
    for clip in range(clips):
        write_clip(folder / f"v1/clips/clip{clip}.mp4")
    rows = [
        {"video_id": f"clip{n % clips}", "sample_id": f"q{n}", "question": f"Where did I put the tool number {n}?"}
        | {"answer": "on the shelf", "wrong_answers": ["in the sink", "on the floor", "in a drawer"]}
        for n in range(questions)
    ]
    (file := folder / "annotations.QaEgo4D_test_close.json").write_text(json.dumps(rows))
    return file


def show(name: str, task: str, model: str, *choices: dict, **settings: object) -> None:
    for options in choices:
        found = api.estimate(task, model=model, **settings, **options)
        tokens = f"{found['tokens']['input'] / 1e6:.1f} M | {found['tokens']['cached'] / 1e6:.1f} M"
        print(f"| {name} | {model} | {options} | {tokens} | {found['usd']:.2f} |", flush=True)


def main(egocross: str, folder: Path) -> None:
    where = {"data": egocross, "cache": folder / "cache"}
    show("zero-shot", "egocross", PRO, {}, BATCH, **where)
    fewer = BATCH | {"support_frames": 2}
    show("rd", "egocross", PRO, PLAIN, {}, BATCH, {"flex": True}, FLEX, fewer, method="rd", **where)
    for name, questions, clips in (("500 questions", 500, 148), ("test set", 1850, 166)):
        where = {"data": write_questions(folder / str(questions), questions, clips), "cache": folder / "cache"}
        show(name, "qaego4d-close", PRO, PLAIN, {}, BATCH, **where)
        for model in (SOL, SONNET) if questions == 500 else ():
            show(name, "qaego4d-close", model, PLAIN, {}, **where)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
