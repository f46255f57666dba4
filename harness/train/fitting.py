"""Carrying out a planned training, from the start or from its newest checkpoint."""

import atexit
import gc
import os
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

import torch
from safetensors import SafetensorError

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.engine.provenance import versions
from egoqa.harness.models.hf.identity import verify
from egoqa.harness.models.hf.loading import outline, pick_device
from egoqa.harness.models.hf.memory import out_of_memory, release_memory
from egoqa.harness.models.hf.spec import LocalSpec
from egoqa.harness.train import processes
from egoqa.harness.train.difficulty import difficulties
from egoqa.harness.train.folder import Folder, read_record
from egoqa.harness.train.lengths import check_lengths
from egoqa.harness.train.plan import TrainingPlan
from egoqa.harness.train.trainer import SMALLER, ScheduledTrainer, arguments
from egoqa.harness.train.weights import trainable

_LIBRARIES = ("torch", "transformers", "peft", "accelerate")
_ARCHIVE_FAULTS = ("PytorchStream", "inline_container")
_SMOOTHING = 10  # steps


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
