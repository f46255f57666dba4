"""Requests, and a way to put them to a local model."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import av
import numpy as np
from PIL import Image as Pillow

from egoqa.cache.digests import file_digest
from egoqa.harness.core.chat import Decoding, Image, Phase, Request, Video, say
from egoqa.harness.models.base import Context, Job
from egoqa.harness.models.hf.provider import HuggingFace
from egoqa.harness.models.spec import ModelSpec
from kit.tiny import EXACT

SIZES = [(160, 90), (64, 128), (200, 200), (97, 41)]
SHORT = Decoding(max_tokens=6)


def frame(folder: Path, seed: int, size: tuple[int, int] | None = None, max_pixels: int | None = 20_000) -> Image:
    """Coarse patches of colour, which survive any resize."""
    size = size or SIZES[seed % len(SIZES)]
    path = folder / f"{seed}-{size[0]}x{size[1]}.png"
    if not path.exists():
        patches = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
        Pillow.fromarray(patches).resize(size, Pillow.Resampling.NEAREST).save(path)
    return Image(file_digest(path), max_pixels, str(path))


def clip(folder: Path, seed: int = 0, frames: int = 4, **options) -> Video:
    """Twelve seconds at two frames a second."""
    path = folder / f"{seed}.mp4"
    if not path.exists():
        with av.open(str(path), "w") as container:
            stream = container.add_stream("mpeg4", rate=2, width=64, height=64)
            for n in range(24):
                picture = Pillow.open(frame(folder, 100 * seed + n, (64, 64)).path)
                container.mux(stream.encode(av.VideoFrame.from_image(picture)))
            container.mux(stream.encode())
    return Video(file_digest(path), frames, 64, path=str(path), **options)


def group(folder: Path, seed: int = 0, questions: int = 5, decoding: Decoding = SHORT) -> list[Request]:
    """Questions of different lengths and frame sizes behind two worked examples."""
    prefix = [say("system", "You answer questions about first-person video.")]
    for n in (seed, seed + 2):
        shown = ("[Frame at 0.0s]", frame(folder, n), "[Frame at 2.0s]", frame(folder, n + 1))
        prefix += [say("user", *shown, "Which tool is held?"), say("assistant", "Final Answer: B")]
    asked = (
        say("user", *(frame(folder, seed + 10 + 3 * n + k) for k in range(n % 3 + 1)), "What happens next? " * (n + 1))
        for n in range(questions)
    )
    return [Request((*prefix, question), decoding, len(prefix)) for question in asked]


def jobs(requests: Sequence[Request], phase: Phase = Phase.ANSWERS) -> list[Job]:
    return [Job(str(n), request, phase, f"question {n}") for n, request in enumerate(requests)]


@contextmanager
def opened(model: Path | str, notify=lambda message: None, **options) -> Iterator:
    provider = HuggingFace(ModelSpec("hf", str(model), **EXACT | options))
    with closing(provider.open(Context(provider.identify(None, None, True), None, None, notify))) as backend:
        yield backend


def ask(backend, requests: Sequence[Request], phase: Phase = Phase.ANSWERS) -> list:
    """The outcomes in the requests' order, each of which must have come exactly once."""
    results = [result for results in backend.complete(jobs(requests, phase)) for result in results]
    assert sorted(int(job.key) for job, _ in results) == list(range(len(requests)))
    return [outcome for _, outcome in sorted(results, key=lambda result: int(result[0].key))]


def texts(outcomes: Sequence) -> list[str]:
    return [outcome.text for outcome in outcomes]
