"""Vectors of frames and questions, for the methods that compare them."""

from typing import TYPE_CHECKING

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Request, Response
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.sizes import SQUARE_SIDE
from egoqa.harness.prompting.prompter import Prompter

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

SIGLIP = "embed/google/siglip-base-patch16-224"


def embed_frames(prompts: Prompter, model: str, sample: Sample, count: int) -> Request:
    """The same request whatever size the answering model's frames have, so that every run shares the vectors."""
    if not (sample.clip or sample.frames):
        raise EgoqaError(f"question {sample.id} has no frames to embed")
    side = SQUARE_SIDE if prompts.frame_plan.square else 0
    plain = prompts.using(resolution=side, max_pixels=SQUARE_SIDE**2 if sample.clip else 0, pixel_grid=0)
    return plain.embed(model, *plain.frames(sample, count))


def exact_vectors(response: Response) -> "NDArray[float64]":
    """In float64, dot products of these 16-bit numbers are exact, so a replay ranks them alike on any machine."""
    return response.vectors.astype("float64")
