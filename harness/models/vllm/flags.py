"""The flags with which `vllm serve` takes the prompts of `hf/` as they are."""

import json
import os
import shlex

from safetensors import safe_open

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.files import read_table, user_path
from egoqa.harness.models.hf.encoding import PromptEncoder
from egoqa.harness.models.hf.identity import is_folder
from egoqa.harness.models.hf.loading import Loaded
from egoqa.harness.models.vllm.server import Server
from egoqa.harness.models.vllm.spec import VllmSpec

BASE, TUNED = "base", "tuned"  # the names under which the server has the model, and the model with its adapter
TOWER = "--enable-tower-connector-lora"

# egoqa renders the model's own template, and sends the text as the first part of a single message.
_AS_IT_IS = "{{ messages[0]['content'][0]['text'] }}"
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


def server_for(spec: VllmSpec, identity: Json, loaded: Loaded, encoder: PromptEncoder) -> Server:
    model = _absolute(spec.name) if is_folder(spec.name) else spec.name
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
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and int(number) >= len(visible.split(",")):
        raise EgoqaError(f"--device {spec.device}: CUDA_VISIBLE_DEVICES lists fewer cards than that")
    return {"CUDA_VISIBLE_DEVICES": visible.split(",")[int(number)] if visible else number}


def _lora_flags(adapter: str, loaded: Loaded) -> list[str]:
    folder = user_path(adapter)
    config = read_table(folder / "adapter_config.json")
    if config.get("peft_type") != "LORA" or not (file := folder / "adapter_model.safetensors").is_file():
        raise EgoqaError(f"{adapter}: vllm/ takes only a LoRA adapter with an adapter_model.safetensors; use hf/")
    rank = max([config["r"], *(config.get("rank_pattern") or {}).values()])
    decoder = next(name for name, part in loaded.model.named_modules() if part is loaded.model.get_decoder())
    with safe_open(file, "pt") as weights:
        layers = weights.keys()
    # vLLM leaves out the layers that are not the language model's, unless it is asked for them.
    tower = any(f".{decoder.rpartition('.')[2]}." not in name and "lm_head" not in name for name in layers)
    flags = ["--enable-lora", "--max-lora-rank", str(next((most for most in _RANKS if most >= rank), rank))]
    return [*flags, "--lora-modules", json.dumps({"name": TUNED, "path": _absolute(adapter)}), *([TOWER] * tower)]


def _absolute(path: str) -> str:
    return str(user_path(path).absolute())
