"""This process's place among those that torchrun or accelerate started. Needs no torch."""

import os
import sys

from egoqa.errors import EgoqaError
from egoqa.harness.train.recipe import Recipe


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if count() > 1 else 0


def check_launch(device: str | None, recipe: Recipe) -> None:
    for engine in ("FSDP", "DEEPSPEED"):
        # Their settings would decide what a checkpoint holds, and it might not be a model.
        if os.environ.get(f"ACCELERATE_USE_{engine}", "").lower() == "true":
            raise EgoqaError(f"accelerate is configured for {engine}; launch with --multi_gpu and give egoqa --fsdp")
    if recipe.fsdp and count() == 1:
        raise EgoqaError("--fsdp shards over several processes; start them with torchrun or accelerate launch")
    if device and ":" in device and (count() > 1 or device != "cuda:0"):
        raise EgoqaError(f"--device {device}: for training, choose GPUs with CUDA_VISIBLE_DEVICES")


def wait_for_all() -> None:
    """So that no process goes on to use a folder that the first is still writing."""
    if count() > 1 and (distributed := sys.modules.get("torch.distributed")) and distributed.is_initialized():
        distributed.barrier()
