"""The flags with which `vllm serve` takes the prompts of `hf/` as they are."""

import json
import os
import re
import shlex

from safetensors import safe_open
from torch.nn import Linear

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.files import user_path
from egoqa.harness.models.hf.encoding import PromptEncoder
from egoqa.harness.models.hf.identity import absolute, is_folder
from egoqa.harness.models.hf.loading import Loaded, loading
from egoqa.harness.models.vllm.server import Server
from egoqa.harness.models.vllm.spec import VllmSpec

BASE, TUNED = "base", "tuned"  # the names under which the server has the model, and the model with its adapter

# egoqa renders the model's own template, and sends the text as the first part of a single message.
_AS_IT_IS = "{{ messages[0]['content'][0]['text'] }}"
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
# vLLM leaves out an adapter's layer whose name it does not know, without a word. It knows these vision towers' names.
_TUNABLE_TOWERS = ("smolvlm", "qwen2_vl", "qwen2_5_vl", "qwen3_vl")


def server_for(spec: VllmSpec, identity: Json, loaded: Loaded, encoder: PromptEncoder) -> Server:
    model = absolute(spec.name) if is_folder(spec.name) else spec.name
    return Server(identity, model, _flags(spec, identity, loaded, encoder), _environment(spec))


def _flags(spec: VllmSpec, identity: Json, loaded: Loaded, encoder: PromptEncoder) -> list[str]:
    """The user's own come last, and so have the last word."""
    flags = ["--revision", spec.revision] if spec.revision else []
    flags += ["--served-model-name", BASE, "--dtype", identity["dtype"], "--generation-config", "vllm"]
    flags += ["--chat-template", _AS_IT_IS, "--chat-template-content-format", "openai"]
    flags += ["--mm-processor-kwargs", json.dumps(encoder.image_options), "--enable-prompt-tokens-details"]
    flags += ["--hf-overrides", '{"head_dtype": "float32"}']  # in 16 bits, two letters often tie
    flags += ["--data-parallel-size", str(spec.workers)] if spec.workers > 1 else []
    flags += [] if spec.reuse else ["--no-enable-prefix-caching"]
    return [*flags, *(_lora_flags(spec.adapter, loaded) if spec.adapter else []), *shlex.split(spec.vllm_args or "")]


def _environment(spec: VllmSpec) -> dict[str, str]:
    kind, _, number = (spec.device or "").partition(":")
    if not number:
        return {"CUDA_VISIBLE_DEVICES": ""} if kind == "cpu" else {}
    if spec.workers > 1:
        raise EgoqaError(f"--device {spec.device} is one card; choose those of --workers with CUDA_VISIBLE_DEVICES")
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return {"CUDA_VISIBLE_DEVICES": number}
    if int(number) >= len(cards := visible.replace(",", " ").split()):
        raise EgoqaError(f"--device {spec.device}: CUDA_VISIBLE_DEVICES lists fewer cards than that")
    return {"CUDA_VISIBLE_DEVICES": cards[int(number)]}


def _lora_flags(adapter: str, loaded: Loaded) -> list[str]:
    """Raises unless vLLM will apply all of the adapter."""
    with loading(adapter), safe_open(user_path(adapter) / "adapter_model.safetensors", "pt") as file:
        shapes = {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118
    layers, language = dict(loaded.model.named_modules()), set(loaded.model.get_decoder().modules())
    rank, tower = 1, False
    for key, shape in shapes.items():
        found = re.fullmatch(r"base_model\.model\.(.+)\.lora_([AB])\.weight", key)
        layer = layers.get(found[1]) if found else None
        if not (found and isinstance(layer, Linear)) or layer is loaded.model.get_output_embeddings():
            raise EgoqaError(f"{adapter}: vLLM might ignore its {key}; use hf/")
        own_rank, width = shape if found[2] == "A" else shape[::-1]
        if width != (layer.in_features if found[2] == "A" else layer.out_features):
            raise EgoqaError(f"{adapter}: its {key} does not fit this model")
        rank, tower = max(rank, own_rank), tower or layer not in language
    if tower and loaded.architecture not in _TUNABLE_TOWERS:
        raise EgoqaError(f"{adapter}: vLLM might ignore its vision layers; use hf/, or train with --layers language")
    flags = ["--enable-lora", "--max-lora-rank", str(next((most for most in _RANKS if most >= rank), rank))]
    flags += ["--lora-modules", json.dumps({"name": TUNED, "path": absolute(adapter)})]
    return [*flags, "--enable-tower-connector-lora"] if tower else flags
