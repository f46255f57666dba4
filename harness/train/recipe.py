"""How to train. Like `Settings`, one table serves the command line, suite files and the Python API."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from egoqa.errors import EgoqaError
from egoqa.harness.core import limits
from egoqa.harness.core.options import Options, flag, option
from egoqa.harness.core.settings import Settings

SETTINGS = (
    "model", "data", "support_data", "out", "cache", "split", "domain", "type", "limit", "clean", "prompts",
    "timestamps", "video", "max_frames", "max_pixels", "resolution", "video_input", "seed", "dtype", "device",
    "revision", "protocol", "pixel_grid", "min_pixels", "fps", "yes",
)  # fmt: skip
"""The fields of `Settings` that training takes too."""

STRATEGIES = ("sft", "contrastive", "curriculum", "multi-task")

_ONLY_WITH = {
    ("tune", "lora"): ("rank", "alpha", "dropout"),
    ("strategy", "contrastive"): ("negatives", "clip_frames", "contrastive_weight", "contrastive_temperature"),
    ("strategy", "multi-task"): ("partner",),
}
_common = partial(option, heading="Common options")
_more = partial(option, heading="Training")


class Recipe(Options):
    strategy: str = _common(
        str, "Learn the answers (sft); also tell the answer's clip from others (contrastive); take easy questions "
        "first (curriculum); or learn open and multiple-choice forms together (multi-task).", "sft", choices=STRATEGIES,
    )  # fmt: skip
    tune: str = _common(str, "Train an adapter, or the weights.", "lora", by_task=True, choices=("lora", "full"))
    layers: str = _more(str, "Train all, or only the language model.", "all", by_task=True, choices=("all", "language"))
    rank: int = _more(int, "LoRA's rank.", 64, most=4096)
    alpha: int = _more(int, "LoRA's alpha.", 128)
    dropout: float = _more(float, "LoRA's dropout.", 0.05, least=0, most=0.9)

    epochs: int = _common(int, "Passes over the questions.", 3, by_task=True, most=10_000)
    effective_batch: int = _more(int, "Questions per step, over all processes.", 1, by_task=True)
    learning_rate: float = _common(float, "AdamW's peak rate.", 1e-4, by_task=True, least=1e-12, most=1)
    schedule: str = _more(str, "The rate after the warm-up.", "cosine", choices=("cosine", "linear", "constant"))
    warmup_steps: int = _more(int, "Steps in which the learning rate rises from 0.", 0, by_task=True, least=0)
    weight_decay: float = _more(float, "AdamW's weight decay.", 0.0, least=0)
    max_grad_norm: float = _more(float, "Clip gradients to this norm; 0 for never.", 1.0, least=0)

    negatives: int = _more(int, "For contrastive: negative clips per question.", 4, most=64)
    clip_frames: int = _more(int, "For contrastive: most frames per clip.", 8, most=limits.FRAMES_PER_QUESTION)
    contrastive_weight: float = _more(float, "The contrastive loss's weight; the answer's is 1.", 0.5, least=1e-6)
    contrastive_temperature: float = _more(float, "The contrastive loss's temperature.", 0.1, least=1e-3)
    partner: str | None = _more(str, "For multi-task: the task with the other form.", by_task=True, metavar="TASK")

    max_length: int | None = _more(int, "Refuse a sample of more tokens.", usual="the model's context", recorded=False)
    gradient_checkpointing: bool = _more(bool, "Recompute activations to save memory.", True, recorded=False)
    fsdp: bool = _more(bool, "Shard the model over the GPUs of all processes.", False, recorded=False)
    save_steps: int | None = _more(int, "Also save a checkpoint every N steps.", recorded=False)
    overwrite: bool = _more(bool, "Replace a training that egoqa left in --out.", False, recorded=False)

    def idle(self) -> dict[str, str]:
        """The fields that have no effect, each with the option that would give it one."""
        unmet = {needs: names for needs, names in _ONLY_WITH.items() if getattr(self, needs[0]) != needs[1]}
        return {name: f"{flag(needed)} {value}" for (needed, value), names in unmet.items() for name in names}

    def recorded(self) -> dict[str, Any]:
        """What decides the weights."""
        idle = self.idle()
        return {name: value for name, value in super().recorded().items() if name not in idle}


def parse_training(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> tuple[Settings, Recipe]:
    """Sort a training's options into their two tables. `defaults` is the task's recipe."""
    given = {name.replace("-", "_"): value for name, value in values.items() if value is not None}
    known = [*SETTINGS, *Recipe.declared()]
    if unknown := sorted(given.keys() - known):
        raise EgoqaError(f"unknown training setting {unknown[0]!r}; choose from {', '.join(known)}")
    own = {name: value for name, value in given.items() if name not in SETTINGS}
    recipe = Recipe.parse({**defaults, **own})
    settings = Settings.parse({name: value for name, value in given.items() if name in SETTINGS})
    return settings.replace(model=model_to_train(settings.model)) if settings.model else settings, recipe


def model_to_train(model: str) -> str:
    """transformers does the training, whichever engine is to answer with its result."""
    return f"hf/{model.removeprefix('vllm/')}" if model.startswith("vllm/") else model
