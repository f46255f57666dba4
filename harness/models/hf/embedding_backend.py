"""Computing embeddings in this process."""

import time
from base64 import b64encode
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import islice
from typing import Any

import torch
from torch.nn.functional import normalize
from transformers import AutoModel, AutoProcessor

from egoqa.cache.frames import FrameStore
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Image, Part, Response
from egoqa.harness.media.images import Picture, load_image
from egoqa.harness.media.video import read_frames
from egoqa.harness.models.base import Backend, Context, Failure, Job, Result
from egoqa.harness.models.hf import cpu
from egoqa.harness.models.hf.identity import verify
from egoqa.harness.models.hf.loading import NO_KERNELS, loading, pick_device, progress, require_all_weights, source_of
from egoqa.harness.models.hf.memory import release_memory
from egoqa.harness.models.hf.spec import LocalSpec

_BATCH = 32


class EmbeddingBackend(Backend):
    def __init__(self, spec: LocalSpec, context: Context) -> None:
        verify(spec.name, None, context.identity, context.store)
        commit, device = context.identity.get("commit"), pick_device(spec.device)
        source, options = source_of(spec.name, commit)
        with loading(spec.name):
            downloads = progress(spec.name, context.notify)
            model, report = AutoModel.from_pretrained(
                source, dtype=torch.float32, output_loading_info=True, tqdm_class=downloads, **NO_KERNELS, **options
            )
            self._processor = AutoProcessor.from_pretrained(source, **options)
        if not all(hasattr(model, name) for name in ("get_text_features", "get_image_features")):
            raise EgoqaError(f"{spec} does not embed both texts and images; use a model such as SigLIP or CLIP")
        require_all_weights(spec.name, report)
        self._frames = context.frames
        self._model = model.to(device).eval()
        cpu.speed_up(self._model)

    def complete(self, jobs: Sequence[Job]) -> Generator[list[Result], None, None]:
        for job in jobs:
            try:
                outcome: Response | Failure = self._embed(job.request.messages[-1].parts)
            except EgoqaError as error:
                outcome = Failure(str(error))
            yield [(job, outcome)]

    def close(self) -> None:
        vars(self).pop("_model", None)
        release_memory()

    def _embed(self, parts: Sequence[Part]) -> Response:
        start, items = time.perf_counter(), _items(parts, self._frames)
        rows: list[str] = []
        times: list[float | None] = []
        while batch := list(islice(items, _BATCH)):
            texts = self._texts([item for item, _ in batch if isinstance(item, str)])
            pictures = self._pictures([item for item, _ in batch if not isinstance(item, str)])
            rows += [_packed(next(texts if isinstance(item, str) else pictures)) for item, _ in batch]
            times += [seconds for _, seconds in batch]
        return Response("", latency=time.perf_counter() - start, embeddings=tuple(rows), times=tuple(times))

    def _pictures(self, pictures: Sequence[Picture]) -> Iterator[torch.Tensor]:
        if pictures:
            yield from self._vectors(self._model.get_image_features, images=pictures)

    def _texts(self, texts: Sequence[str]) -> Iterator[torch.Tensor]:
        """A text that is too long for the model gets the mean of its parts' vectors, so that none of it is lost."""
        if texts:
            length = self._model.config.text_config.max_position_embeddings
            parts = [self._parts(text, length) for text in texts]
            # SigLIP was trained on texts that are padded to its full length.
            inputs = {"text": [part for own in parts for part in own], "padding": "max_length", "max_length": length}
            vectors = self._vectors(self._model.get_text_features, **inputs)
            yield from (normalize(own.mean(0), dim=0) for own in vectors.split([len(own) for own in parts]))

    def _parts(self, text: str, length: int) -> list[str]:
        if len(self._processor.tokenizer.encode(text, verbose=False)) <= length:
            return [text]
        middle = space if (space := text.rfind(" ", 0, len(text) // 2)) > len(text) // 4 else len(text) // 2
        return self._parts(text[:middle], length) + self._parts(text[middle:], length)

    @torch.inference_mode()
    def _vectors(self, encode: Callable[..., Any], **inputs: Any) -> torch.Tensor:
        features = encode(**self._processor(**inputs, return_tensors="pt").to(self._model.device)).pooler_output
        return normalize(features, dim=-1).cpu()


def _packed(vector: torch.Tensor) -> str:
    return b64encode(vector.numpy().astype("<f2").tobytes()).decode()


def _items(parts: Sequence[Part], store: FrameStore) -> Iterator[tuple[str | Picture, float | None]]:
    """Each text and picture, with its time if it is a video's frame."""
    for part in parts:
        if isinstance(part, str):
            yield part.encode(errors="replace").decode(), None  # a cut-off reply can end in half a surrogate pair
        elif isinstance(part, Image):
            yield load_image(part), None
        else:
            yield from ((frame.picture, frame.time) for frame in read_frames(part, store))
