"""Draws the toy dataset: short first-person clips, and tables of questions for the task `table`.

Each clip is drawn from its answer, so the answers are true by construction.

python tests/kit/demo_data.py FOLDER
"""

import csv
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import av
from PIL import Image, ImageDraw, ImageFont

SIDE, FPS, SECONDS = 320, 8, 3
PER_TYPE = {"test": 8, "support": 2}
_SMOOTHING = 3  # drawn this many times as large, and shrunk
_SKIN = ("#e8b48f", "#c68a5e", "#8d5a3b", "#f1c9a8")


class Canvas:
    """Shapes on a field of 100 by 100, seen through a camera that can turn and move closer."""

    def __init__(self, background: str, turn: float = 0, zoom: float = 1) -> None:
        self._image = Image.new("RGB", (SIDE * _SMOOTHING, SIDE * _SMOOTHING), background)
        self._pen = ImageDraw.Draw(self._image)
        self._unit = zoom * SIDE * _SMOOTHING / 100
        self._turn = turn

    def oval(self, x: float, y: float, width: float, height: float, colour: str) -> None:
        self._pen.ellipse(self._placed([x - width, y - height, x + width, y + height]), colour)

    def box(self, x: float, y: float, width: float, height: float, colour: str, corner: float = 0) -> None:
        corners = self._placed([x - width, y - height, x + width, y + height])
        self._pen.rounded_rectangle(corners, corner * self._unit, colour)

    def line(self, points: Sequence[float], width: float, colour: str) -> None:
        self._pen.line(self._placed(points), colour, round(width * self._unit))
        for x, y in zip(points[::2], points[1::2], strict=True):
            self.oval(x, y, width / 2, width / 2, colour)

    def shape(self, points: Sequence[float], colour: str) -> None:
        self._pen.polygon(self._placed(points), colour)

    def text(self, x: float, y: float, words: str, size: float, colour: str) -> None:
        left, top = self._placed([x, y])
        font = ImageFont.load_default(size * self._unit)
        self._pen.text((left, top), words, colour, font, anchor="mm", stroke_width=round(0.3 * self._unit))

    def picture(self) -> Image.Image:
        return self._image.reduce(_SMOOTHING)

    def _placed(self, points: Sequence[float]) -> list[float]:
        centre = (50 + self._turn, 50)
        return [(value - centre[i % 2]) * self._unit + SIDE * _SMOOTHING / 2 for i, value in enumerate(points)]


def kitchen(time: float, chance: random.Random, thing: Callable[[Canvas], None]) -> Canvas:
    """I turn from the window to the thing on the counter, and reach for it."""
    side = chance.choice((-1, 1))
    canvas = Canvas(chance.choice(("#ece6da", "#dfe6e4", "#e9e0dc")), turn=side * 64 * max(0, 1 - time / 1.5) ** 0.6)
    for column in range(-70, 180, 12):
        canvas.line([column, 0, column, 44], 0.4, "#cfc9bf")
    for row in (8, 20, 32):
        canvas.line([-70, row, 170, row], 0.4, "#cfc9bf")
    canvas.box(50 + side * 78, 16, 22, 19, "#ffffff")
    for pane in (-10, 10):
        canvas.box(50 + side * 78 + pane, 16, 9, 16, "#b5dcf5")
    canvas.box(50, 75, 130, 31, chance.choice(("#c9a273", "#b9b5ae", "#d8bd94")))
    canvas.box(50 + side * 78, 66, 24, 14, "#d4d8dc", 4)
    canvas.box(50 + side * 78, 66, 21, 11, "#9aa2aa", 4)
    canvas.line([50 + side * 78, 52, 50 + side * 78, 38, 44 + side * 78, 36, 42 + side * 78, 41], 2.4, "#7d858d")
    thing(canvas)
    x, y = 76 + chance.uniform(-3, 3), 132 - 42 * min(1, max(0, time - 1.2))
    skin = chance.choice(_SKIN)
    canvas.line([x + 16, y + 30, x + 2, y + 5], 13, skin)
    canvas.oval(x, y, 8.5, 8.5, skin)
    for start, (across, up) in zip((-6, -2, 2, 6), ((-13, 14), (-8, 17), (-2, 17), (4, 14)), strict=True):
        canvas.line([x + start, y - 3, x + across, y - up], 3.6, skin)
    canvas.line([x - 5, y + 4, x - 16, y - 1], 4, skin)
    return canvas


def mug(canvas: Canvas, colour: str) -> None:
    canvas.line([58, 47, 68, 48, 70, 55, 67, 63, 58, 65], 4, colour)
    canvas.box(45, 57, 15, 17, colour, 5)
    canvas.oval(45, 41, 15, 4.5, colour)
    canvas.oval(45, 41, 13, 3.2, "#4a2c17")


def apple(canvas: Canvas) -> None:
    for x in (41, 53):
        canvas.oval(x, 58, 13, 16, "#cf2a27")
    canvas.line([47, 45, 48, 36], 1.8, "#5b3a1e")
    canvas.shape([48, 39, 53, 33, 61, 33, 56, 40], "#3f9140")
    canvas.oval(37, 52, 2.5, 4, "#ee8f87")


def banana(canvas: Canvas) -> None:
    below = [22, 46, 21, 55, 27, 66, 39, 73, 53, 73, 66, 66, 74, 54, 74, 42]
    above = [70, 42, 65, 53, 55, 60, 42, 61, 31, 56, 25, 46]
    canvas.shape([*below, *above], "#f4d03a")
    canvas.line([24, 51, 30, 62, 41, 67, 54, 67, 66, 59, 72, 46], 0.7, "#c9a416")
    canvas.line([72, 43, 73, 37], 3.4, "#6b5a1e")
    canvas.oval(23, 46, 1.8, 1.8, "#4a3a14")


def carrot(canvas: Canvas) -> None:
    for tip in ((72, 30), (79, 37), (80, 46)):
        canvas.line([62, 49, *tip], 3.2, "#3f9140")
    canvas.shape([17, 76, 56, 44, 66, 57], "#ee7d1a")
    canvas.oval(60, 51, 8, 8, "#ee7d1a")
    for x, y in ((33, 65), (42, 58), (51, 52)):
        canvas.line([x, y, x + 2.5, y + 3.5], 0.7, "#b85a0c")


def scissors(canvas: Canvas) -> None:
    for side in (-1, 1):
        canvas.shape([46 + side * 7, 66, 46 - side * 3, 56, 46 - side * 15, 27, 46 + side * 3, 53], "#6f7880")
        canvas.oval(46 + side * 10, 72, 8, 9, "#1f4fa8")
        canvas.oval(46 + side * 10, 72, 4.6, 5.6, "#d8cdbb")
    canvas.oval(46, 55, 1.5, 1.5, "#22262a")


def bottle(canvas: Canvas) -> None:
    canvas.box(46, 60, 10, 20, "#2c7a45", 5)
    canvas.shape([37, 43, 42.5, 33, 49.5, 33, 55, 43], "#2c7a45")
    canvas.box(46, 27, 3.5, 8, "#2c7a45")
    canvas.box(46, 19, 4, 2, "#d2b24a", 1)
    canvas.box(46, 62, 10, 7, "#f4f0e4")


def street(time: float, chance: random.Random) -> Canvas:
    """I cycle down a street."""
    canvas = Canvas(chance.choice(("#a9d6f5", "#c4dcee", "#bfe3f7")), chance.uniform(-3, 3), 0.72 + 0.14 * time)
    canvas.oval(chance.uniform(20, 80), 6, 13, 4, "#ffffff")
    canvas.box(50, 100, 90, 50, "#b8b4aa")
    canvas.shape([40, 50, 60, 50, 190, 150, -90, 150], "#55595f")
    for side in (-1, 1):
        wall = chance.choice(("#b9705a", "#d9c5a0", "#8f9aa8", "#c79a6b"))
        canvas.shape([50 + side * 30, 22, 50 + side * 80, -16, 50 + side * 80, 76, 50 + side * 30, 53], wall)
        for away, y in ((38, 28), (38, 43), (52, 22), (52, 43), (67, 14), (67, 43)):
            canvas.box(50 + side * away, y, away / 12, away / 9, "#3d4d5e")
    return canvas


def with_handlebar(canvas: Canvas, time: float, chance: random.Random) -> Canvas:
    """It moves with the camera, so it is drawn smaller as the street comes closer."""
    size, skin = 1 / (0.72 + 0.14 * time), chance.choice(_SKIN)
    y = 50 + 43 * size
    canvas.line([50 - 36 * size, y, 50, y + 2 * size, 50 + 36 * size, y], 3.4 * size, "#1d1f23")
    for side in (-1, 1):
        canvas.line([50 + side * 30 * size, y, 50 + side * 38 * size, y + 14 * size], 10 * size, skin)
    return canvas


def coloured_mug(answer: str, time: float, chance: random.Random) -> Canvas:
    return kitchen(time, chance, lambda canvas: mug(canvas, _COLOURS[answer]))


def thing_on_counter(answer: str, time: float, chance: random.Random) -> Canvas:
    return kitchen(time, chance, _THINGS[answer])


def sign(answer: str, time: float, chance: random.Random) -> Canvas:
    canvas = street(time, chance)
    for x in (28, 72):
        canvas.line([x, 36, x, 66], 1.4, "#3a3d42")
    canvas.box(50, 32, 26, 10, "#ffffff", 2)
    canvas.box(50, 32, 25, 9, chance.choice(("#1c5fb0", "#1d7a46", "#7a2b2b")), 2)
    canvas.text(50, 32, answer, 11, "#ffffff")
    return with_handlebar(canvas, time, chance)


def cones(answer: str, time: float, chance: random.Random) -> Canvas:
    canvas, count = street(time, chance), _COUNTS.index(answer) + 1
    for number in range(count):
        x, y = 50 + 19 * (number - (count - 1) / 2), 76 + chance.uniform(-3, 3)
        canvas.shape([x - 6, y, x - 1.2, y - 21, x + 1.2, y - 21, x + 6, y], "#f26a1b")
        canvas.shape([x - 4.2, y - 8, x - 3, y - 13, x + 3, y - 13, x + 4.2, y - 8], "#ffffff")
        canvas.box(x, y, 8, 1.2, "#d9560d")
    return with_handlebar(canvas, time, chance)


class Scene(NamedTuple):
    domain: str
    type: str
    question: str
    answers: Sequence[str]
    draw: Callable[[str, float, random.Random], Canvas]
    evidence: tuple[float, float]  # the seconds in which the answer is in full view


_COLOURS = {"red": "#d62828", "green": "#2a9d3f", "blue": "#2563d9", "yellow": "#f5cf1b", "purple": "#8438b8"}
_THINGS = {"an apple": apple, "a banana": banana, "a carrot": carrot, "scissors": scissors, "a bottle": bottle}
_WORDS = ("HOTEL", "PARK", "SCHOOL", "MARKET", "BEACH", "ZOO", "STATION", "BRIDGE")
_COUNTS = ("one", "two", "three", "four")

SCENES = [
    Scene("kitchen", "colour", "What colour is the mug that I reach for?", [*_COLOURS], coloured_mug, (1.5, SECONDS)),
    Scene("kitchen", "object", "What do I reach for on the counter?", [*_THINGS], thing_on_counter, (1.5, SECONDS)),
    Scene("street", "reading", "What does the sign ahead of me say?", _WORDS, sign, (0, SECONDS)),
    Scene("street", "counting", "How many traffic cones are on the road ahead?", _COUNTS, cones, (0, SECONDS)),
]


class Question(NamedTuple):
    number: int
    split: str
    scene: Scene
    options: list[str]
    letter: str

    @property
    def clip(self) -> str:
        return f"{self.number:02}.mp4"

    def picture(self, time: float) -> Image.Image:
        answer = self.options["ABCD".index(self.letter)]
        # The same seed at every time, so that the clip keeps its walls and its hands.
        return self.scene.draw(answer, time, random.Random(self.number)).picture()


def questions() -> Iterator[Question]:
    """In the test questions of a type, every letter is right equally often."""
    chance, number = random.Random(0), 0
    for split, count in PER_TYPE.items():
        for scene in SCENES:
            answers = chance.sample(scene.answers, len(scene.answers)) * 2
            places = chance.sample(range(4), 4) + chance.sample(range(4), 4)
            for answer, place in zip(answers[:count], places, strict=False):
                options = chance.sample([other for other in scene.answers if other != answer], 3)
                options.insert(place, answer)
                number += 1
                yield Question(number, split, scene, options, "ABCD"[place])


def table(split: str) -> list[list[str]]:
    header = ["id", "clip", "domain", "type", "question", *"ABCD", "answer", "evidence_start", "evidence_end"]
    rows = [
        [str(q.number), q.clip, q.scene.domain, q.scene.type, q.scene.question, *q.options, q.letter]
        + [str(second) for second in q.scene.evidence]
        for q in questions()
        if q.split == split
    ]
    return [header, *rows]


def draw_dataset(folder: Path) -> None:
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    for question in questions():
        _write_clip(folder / "clips" / question.clip, [question.picture(n / FPS) for n in range(FPS * SECONDS)])
    for split in PER_TYPE:
        with open(folder / f"{split}.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(table(split))


def _write_clip(path: Path, pictures: Sequence[Image.Image]) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=FPS, options={"crf": "27"})
        stream.width = stream.height = SIDE
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())


if __name__ == "__main__":
    draw_dataset(Path(sys.argv[1]))
