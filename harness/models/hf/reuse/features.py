"""Frames through the vision tower: several at a time, and only once while they keep returning."""

import inspect
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutputWithPooling

from egoqa.harness.models.hf.encoding import PromptEncoder, placed
from egoqa.harness.models.hf.frames import Shot

_KEPT_BYTES = 512 << 20  # in main memory
_CPU_PIXELS = 512 * 512  # in one batch; a larger one only spills out of the processor's caches


@dataclass
class _Output(BaseModelOutputWithPooling):
    deepstack_features: list[tuple[torch.Tensor]] | None = None


class FrameFeatures:
    def __init__(self, model: Any, encoder: PromptEncoder) -> None:
        self._model, self._encoder = model, encoder
        # Each is the kind of input that the model takes the shot as, and [layer, token, width]. The first layer
        # replaces the embeddings; Qwen3-VL adds the others to its first layers' outputs.
        self._kept: OrderedDict[Hashable, tuple[str, torch.Tensor]] = OrderedDict()
        self._bytes = 0
        self._lists_its_output: dict[str, bool] = {}

    def inputs(self, shots: Sequence[Shot]) -> dict[str, Any]:
        """The model's `mm_encoder_outputs` for these shots."""
        for batch in self._batches([shot for shot in dict.fromkeys(shots) if shot.key not in self._kept]):
            self._encode(batch)
        by_kind: dict[str, list[torch.Tensor]] = {}
        for shot in shots:
            kind, features = self._kept[shot.key]
            by_kind.setdefault(kind, []).append(features)
            self._kept.move_to_end(shot.key)
        while self._bytes > _KEPT_BYTES:
            self._bytes -= self._kept.popitem(last=False)[1][1].nbytes
        return {kind: self._output(kind, torch.cat(features, 1)) for kind, features in by_kind.items()}

    def _batches(self, shots: Sequence[Shot]) -> list[list[Shot]]:
        """Images of one size have equally many tokens, so their features are easy to tell apart."""
        batches = [[shot] for shot in shots if shot.times is not None]
        by_size: dict[tuple[int, int], list[Shot]] = {}
        for shot in shots:
            if shot.times is None:
                by_size.setdefault(shot.pictures[0].size, []).append(shot)
        for (width, height), images in by_size.items():
            most = max(1, _CPU_PIXELS // (width * height)) if self._model.device.type == "cpu" else len(images)
            batches += [images[start : start + most] for start in range(0, len(images), most)]
        return batches

    def _encode(self, batch: Sequence[Shot]) -> None:
        device, text = self._model.device, "".join(map(self._encoder.template.placeholder, batch))
        # Qwen's patches are eight times the size of the picture, so they are best made where they are used.
        where = device if device.type == "cuda" and self._encoder.geometry.unit else None
        made = self._encoder.processed(text, batch, where)
        kind = "video" if "pixel_values_videos" in made else "image"
        encode = getattr(self._model.base_model, f"get_{kind}_features")
        wanted = {name: made[name] for name in inspect.signature(encode).parameters if name in made}
        output = encode(**placed(wanted, self._model), return_dict=True)
        self._lists_its_output[kind] = not isinstance(output.pooler_output, torch.Tensor)
        layers = [output.pooler_output, *(getattr(output, "deepstack_features", None) or ())]
        features = torch.stack([torch.cat([part.flatten(0, -2).cpu() for part in layer]) for layer in layers])
        for shot, own in zip(batch, features.chunk(len(batch), 1), strict=True):
            self._kept[shot.key] = kind, own.clone()
            self._bytes += own.nbytes

    def _output(self, kind: str, features: torch.Tensor) -> _Output:
        first, *deeper = features.to(self._model.device)
        pooled: Any = (first,) if self._lists_its_output[kind] else first[None]
        return _Output(pooled, pooled, deepstack_features=[(layer,) for layer in deeper])
