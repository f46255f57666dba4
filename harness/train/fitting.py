"""Carrying out a planned training, from the start or from its newest checkpoint."""

import atexit
import gc
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

import peft
import torch
from accelerate.utils import gather_object
from safetensors import SafetensorError

from egoqa.cache.keys import Json, call_key
from egoqa.errors import EgoqaError, InputError
from egoqa.harness.core.chat import Request, Response, Usage, Video
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.engine.provenance import versions
from egoqa.harness.models.cached import entry
from egoqa.harness.models.hf.encoding import DOUBT, PromptEncoder, TokenCounter
from egoqa.harness.models.hf.frames import Reader, media
from egoqa.harness.models.hf.identity import verify
from egoqa.harness.models.hf.loading import Loaded, load, outline, pick_device
from egoqa.harness.models.hf.memory import is_quantised, out_of_memory, release_memory
from egoqa.harness.models.hf.spec import LocalSpec
from egoqa.harness.train import processes
from egoqa.harness.train.folder import Folder, read_record
from egoqa.harness.train.losses import answer_loss
from egoqa.harness.train.plan import TrainingPlan
from egoqa.harness.train.recipe import Recipe
from egoqa.harness.train.schedule import Chat, TrainingSchedule
from egoqa.harness.train.trainer import SMALLER, ScheduledTrainer, arguments

_LIBRARIES = ("torch", "transformers", "peft", "accelerate")
_ARCHIVE_FAULTS = ("PytorchStream", "inline_container")
_SMOOTHING = 10  # steps
_AHEAD = 4  # questions whose frames are read ahead of the model


def fit(plan: TrainingPlan, folder: Folder, checkpoint: Path | None, watcher: Watcher) -> None:
    """Ends with the last epoch's checkpoint in the folder."""
    try:
        _fit(plan, folder, checkpoint, watcher)
    except (RuntimeError, MemoryError, SafetensorError) as error:
        if out_of_memory(error):
            raise EgoqaError(f"out of memory; {SMALLER}") from None
        # Neither torch.save nor safetensors raises OSError for a full disk or a damaged file.
        if isinstance(error, SafetensorError) or any(words in str(error) for words in _ARCHIVE_FAULTS):
            raise EgoqaError(
                f"{folder.path}: cannot write or read a checkpoint ({' '.join(str(error).split())[:200]}); "
                f"make room on the disk, or delete {folder.checkpoints} to start again"
            ) from None
        raise
    finally:
        watcher.end()
        os.environ.pop("ACCELERATE_USE_FSDP", None)  # accelerate sets it, and would shard the next training too
        release_memory()  # a suite's next run needs the device


def _fit(plan: TrainingPlan, folder: Folder, checkpoint: Path | None, watcher: Watcher) -> None:
    schedule, recipe, identity = plan.schedule, plan.schedule.recipe, plan.model.identity
    name, device = plan.model.provider.spec.name, pick_device(LocalSpec.of(plan.model.provider.spec).device)
    args = arguments(recipe, folder.scratch, identity["dtype"], device, plan.settings.seed)
    if processes.count() > 1:
        atexit.register(_leave_group)
        device = str(args.device) if args.device.type == "cuda" else device
    if args.world_size != processes.count():
        raise EgoqaError(f"{processes.count()} processes cannot train together on {device}; try --device cpu")
    check_lengths(schedule, outline(name, identity.get("commit")), watcher)
    verify(name, None, identity, plan.model.store)

    earlier = read_record(checkpoint) if checkpoint else {}
    if recipe.strategy == "curriculum":
        # A resumed training keeps the order that it began with, whatever has become of the cache.
        schedule = replace(schedule, difficulty=earlier.get("difficulty") or difficulties(plan, device, watcher))
    model, loaded = trainable(plan, "cpu" if recipe.fsdp else device, checkpoint, watcher)
    history: list[Json] = earlier.get("losses", [])
    record = plan.record | {
        "versions": versions() | {library: version(library) for library in _LIBRARIES},
        "processes": processes.count(),
        "device": torch.cuda.get_device_name(device) if device.startswith("cuda") else device.upper(),
        "difficulty": schedule.difficulty,
    }

    watcher.note(f"Training on {record['device']} in {identity['dtype']}.")

    def on_step(entry: Json) -> None:
        history.append(entry)
        epoch, recent = (entry["step"] - 1) // schedule.steps_per_epoch + 1, history[-_SMOOTHING:]
        watcher.advance(1, f"Epoch {epoch} of {recipe.epochs}, loss {fmean(e['loss'] for e in recent):.3f}")

    def on_save(saved: Path, step: int) -> None:
        if recipe.tune == "full":
            loaded.processor.save_pretrained(saved)
        epoch, inside = divmod(step, schedule.steps_per_epoch)
        folder.keep(saved, f"step-{step}" if inside else f"epoch-{epoch}", record | {"step": step, "losses": history})
        if not inside:
            loss = fmean(entry["loss"] for entry in history[-schedule.steps_per_epoch :])
            watcher.note(f"Epoch {epoch} of {recipe.epochs}: loss {loss:.4f}")

    trainer = ScheduledTrainer(model, loaded, schedule, plan.model.store.frames, args, on_step, on_save)
    if recipe.fsdp and not trainer.is_fsdp_enabled:
        raise EgoqaError("--fsdp needs GPUs; without it, processes on the CPU each hold the whole model")
    trainer.accelerator.wait_for_everyone()  # every process has looked at the folder before it changes
    if not checkpoint and processes.rank() == 0:
        folder.begin(record)
    watcher.begin("Training", schedule.steps - len(history))
    with closing(trainer.batches):
        trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)


def _leave_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
        gc.collect()  # gloo's threads end with the last reference, and abort the process if Python has ended first


def check_lengths(schedule: TrainingSchedule, loaded: Loaded, watcher: Watcher) -> None:
    """Finds samples that are too long, before any weights are loaded. Nothing is ever cut."""
    asked = schedule.recipe.max_length
    if not (limit := min(filter(None, (asked, loaded.context)), default=None)):
        return
    square = schedule.forms[0].prompts.frame_plan.square
    encoder, problems = PromptEncoder(loaded), []
    counter = TokenCounter(encoder)

    def measured(chat: Chat) -> int:
        """Exact wherever that decides whether the chat fits."""
        frames = sum(part.frames if isinstance(part, Video) else 1 for part in media(chat))
        length = counter.count(chat)
        return encoder.encode(chat).length if abs(length - limit) < DOUBT * frames else length

    bound = f"--max-length is {limit:,}" if limit == asked else f"the model's context holds {limit:,}"
    watcher.begin("Measuring lengths", len(schedule.samples))
    for index, sample in enumerate(schedule.samples):
        if (length := max(measured(form.chat(index, 0)) for form in schedule.forms)) > limit:
            problems.append(
                f"question {sample.id} has {length:,} tokens and {bound}; "
                f"lower --max-frames or {'--resolution' if sample.clip and square else '--max-pixels'}"
            )
        watcher.advance()
    watcher.end()
    if problems:
        raise InputError(problems, more="")


def difficulties(plan: TrainingPlan, device: str, watcher: Watcher) -> dict[str, float]:
    """The curriculum's measure, by question id: the untuned model's loss on the answer, cached like any other call.

    Each process measures its share, and all of them get the whole.
    """
    model, schedule = plan.model, plan.schedule
    share = range(processes.rank(), len(schedule.samples), processes.count())
    chats = {schedule.samples[index].id: schedule.forms[0].chat(index, 0) for index in share}
    # A request that ends with the assistant's turn asks for that turn's loss.
    keys = {name: call_key(model.identity, Request(chat).to_json()) for name, chat in chats.items()}
    stored = {key: model.store.get(key) for key in keys.values()}
    if missing := {keys[name]: chat for name, chat in chats.items() if stored[keys[name]] is None}:
        model.store.require_writable()
        watcher.begin("Measuring difficulty", len(missing))
        for response, key in zip(_measure(plan, device, list(missing.values())), missing, strict=True):
            stored |= model.store.add({key: entry(model.name, response.to_json())})
            watcher.advance()
        watcher.end()
        release_memory()  # the model that trains needs the room
    losses = [(name, (stored[key] or {})["response"]["values"]["loss"]) for name, key in keys.items()]
    return dict(sorted(gather_object(losses)))


def _measure(plan: TrainingPlan, device: str, chats: Sequence[Chat]) -> Iterator[Response]:
    identity = plan.model.identity
    loaded = load(
        plan.model.provider.spec.name, revision=identity.get("commit"), dtype=identity["dtype"], device=device
    )
    encoder = PromptEncoder(loaded)
    with closing(Reader(encoder.geometry, plan.model.store.frames)) as reader:
        for turns in reader.stream(chats, _AHEAD):
            if isinstance(turns, EgoqaError):
                raise turns
            start, encoded = time.perf_counter(), encoder.encode_turns(turns)
            with torch.no_grad():
                loss = answer_loss(loaded.model, loaded.model, encoded).item()
            if not math.isfinite(loss):
                raise EgoqaError("the untuned model's loss is not a number; try --dtype bfloat16 or float32")
            yield Response("", Usage(encoded.length), latency=time.perf_counter() - start, values={"loss": loss})


def trainable(plan: TrainingPlan, device: str, checkpoint: Path | None, watcher: Watcher) -> tuple[Any, Loaded]:
    """The model for the trainer, frozen where the recipe leaves it alone, and the transformers model inside it."""
    recipe, identity, name = plan.schedule.recipe, plan.model.identity, plan.model.provider.spec.name
    revision, full = identity.get("commit"), recipe.tune == "full"
    if full and checkpoint:
        # Some architectures save their weights under older names, which only `from_pretrained` maps back.
        name, revision = str(checkpoint), None
    # Trained weights are held in float32, where a small update is not rounded away; autocast computes in the dtype.
    dtype = "float32" if full else identity["dtype"]
    loaded = load(name, revision=revision, dtype=dtype, device=device, notify=watcher.note)
    base = loaded.model
    if full and is_quantised(base):
        raise EgoqaError(f"{name} is quantised, so its weights cannot be trained; use --tune lora")
    torch.manual_seed(plan.settings.seed)
    model = _unfrozen(base, recipe) if full else _with_lora(base, recipe, revision)
    if recipe.gradient_checkpointing:
        if not base.supports_gradient_checkpointing:
            raise EgoqaError(f"{loaded.architecture} cannot recompute activations; add --no-gradient-checkpointing")
        base.activation_checkpointing_enable({"use_reentrant": False})
        base.disable_input_require_grads()  # it would send the backward pass through a frozen vision tower
    return model, loaded


def _unfrozen(model: Any, recipe: Recipe) -> Any:
    model.requires_grad_(recipe.layers == "all")
    if recipe.layers == "language":
        for part in (_language_model(model), model.get_output_embeddings()):
            part.requires_grad_(True)
    return model


def _with_lora(model: Any, recipe: Recipe, revision: str | None) -> Any:
    targets: str | list[str] = "all-linear"
    if recipe.layers == "language":
        inside = set(_language_model(model).modules())
        targets = [name for name, part in model.named_modules() if part in inside and isinstance(part, torch.nn.Linear)]
    config = peft.LoraConfig(
        r=recipe.rank, lora_alpha=recipe.alpha, lora_dropout=recipe.dropout, target_modules=targets
    )
    return peft.get_peft_model(model, config, revision=revision)


def _language_model(model: Any) -> Any:
    if (found := model.get_decoder()) in (model, model.base_model):
        raise EgoqaError(f"cannot tell which part of {model.config.model_type} is its language model; use --layers all")
    return found
