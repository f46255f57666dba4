"""transformers' Trainer, following a `TrainingSchedule`.

The Trainer sees one epoch whose items are step numbers. It keeps the optimizer, the schedule, clipping, precision, the
processes and saving. Which questions a step holds is the schedule's business, so no sampler can reorder or pad them.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate.utils import gather_object
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from egoqa.cache.frames import FrameStore
from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.models.hf.encoding import Encoded, PromptEncoder
from egoqa.harness.models.hf.frames import Reader, Turn
from egoqa.harness.models.hf.loading import Loaded
from egoqa.harness.models.hf.memory import out_of_memory
from egoqa.harness.train.losses import answer_loss, contrast_loss, cosines
from egoqa.harness.train.recipe import Recipe
from egoqa.harness.train.schedule import CONTRAST, Term, TrainingSchedule

_AHEAD = 8
SMALLER = "lower --max-frames, --max-pixels (or --resolution), or use --tune lora or --fsdp"

_PATIENCE = 6 * 3600  # seconds; with a cache of its own, one machine may measure difficulties while another waits


class Pass(NamedTuple):
    """One forward and backward pass."""

    question: int  # its index in the schedule
    term: Term
    share: float  # of the step's mean over its questions; 0 where it only keeps this process in step with the others
    noise: int


class Batches:
    """One process's share of each step, with its frames read ahead of the model."""

    def __init__(
        self, schedule: TrainingSchedule, encoder: PromptEncoder, store: FrameStore, rank: int, processes: int
    ) -> None:
        self._schedule, self._encoder, self._rank, self._processes = schedule, encoder, rank, processes
        self._batches = lru_cache(2)(schedule.batches)
        self.passes = lru_cache(2 + _AHEAD)(self._passes)
        self._reader = Reader(encoder.geometry, store)
        self._stream: Iterator[list[Turn] | EgoqaError] = iter(())
        self._next: int | None = None

    def step(self, step: int) -> Iterator[tuple[Pass, list[Encoded]]]:
        if step != self._next:
            later = (self.passes(number) for number in range(step, self._schedule.steps))
            self._stream = self._reader.stream((c for passes in later for p in passes for c in p.term.chats), _AHEAD)
        self._next = step + 1
        for one in self.passes(step):
            yield one, [self._encoded(one) for _ in one.term.chats]

    def close(self) -> None:
        self._reader.close()

    def _passes(self, step: int) -> list[Pass]:
        schedule = self._schedule
        epoch, number = divmod(step, schedule.steps_per_epoch)
        batch = self._batches(epoch)[number]
        passes = []
        # Every process takes the same number of turns. Unlike a sampler's padding, a spare turn counts for nothing.
        for turn in range(math.ceil(len(batch) / self._processes)):
            place = turn * self._processes + self._rank
            index, share = batch[place % len(batch)], 1 / len(batch) if place < len(batch) else 0.0
            terms, noise = schedule.terms(index, epoch), schedule.noise(index, epoch)
            if schedule.recipe.fsdp and schedule.recipe.strategy == "contrastive" and terms[0].name != CONTRAST:
                # Shards are exchanged in every pass, so all processes must make the same passes.
                spare = next(filter(None, (schedule.contrast(other, epoch) for other in range(len(schedule.samples)))))
                passes.append(Pass(index, spare, 0.0, noise))
            passes += [Pass(index, term, share, noise + n) for n, term in enumerate(terms)]
        return passes

    def _encoded(self, one: Pass) -> Encoded:
        if isinstance(turns := next(self._stream), EgoqaError):
            raise EgoqaError(f"{turns} (question {self._schedule.samples[one.question].id})")
        return self._encoder.encode_turns(turns)


def arguments(recipe: Recipe, scratch: Path, dtype: str, device: str, seed: int) -> TrainingArguments:
    """Under a launcher, making these joins the process group."""
    if dtype == "float16" and not device.startswith("cuda"):
        raise EgoqaError("training in float16 needs a CUDA GPU; use --dtype bfloat16 or float32")
    sharding: Json = {"fsdp": True, "fsdp_config": {"version": 2}} if recipe.fsdp else {}
    try:
        made = TrainingArguments(
            output_dir=str(scratch),
            num_train_epochs=1,
            per_device_train_batch_size=1,
            optim="adamw_torch",
            learning_rate=recipe.learning_rate,
            lr_scheduler_type="constant_with_warmup" if recipe.schedule == "constant" else recipe.schedule,
            warmup_steps=recipe.warmup_steps,
            weight_decay=recipe.weight_decay,
            max_grad_norm=recipe.max_grad_norm,
            seed=seed,
            use_cpu=device == "cpu",
            bf16=dtype == "bfloat16",
            fp16=dtype == "float16",
            use_cache=True,  # goes into the saved configuration; the passes here turn it off themselves
            save_strategy="no",
            logging_steps=1,
            logging_nan_inf_filter=False,
            log_level_replica="passive",  # any other level would be set for the whole process
            disable_tqdm=True,
            report_to="none",
            ddp_find_unused_parameters=True,  # a vision tower idles on text, and Video-LLaVA has two
            ddp_broadcast_buffers=False,
            ddp_timeout=_PATIENCE,
            **sharding,
        )
    except ValueError as error:
        raise EgoqaError(f"cannot train with these settings on this machine: {error}") from None
    made._n_gpu = min(made.n_gpu, 1)  # without a launcher, Trainer would spread one question over all GPUs
    return made


class ScheduledTrainer(Trainer):
    def __init__(
        self,
        model: Any,
        loaded: Loaded,
        schedule: TrainingSchedule,
        store: FrameStore,
        args: TrainingArguments,
        on_step: Callable[[Json], None],
        on_save: Callable[[Path, int], None],
    ) -> None:
        """`on_step` gets each step's losses. `on_save` gets a whole checkpoint and its step, in the first process."""
        super().__init__(model=model, args=args, callbacks=[_Events(self, on_step, on_save)])
        self.remove_callback(PrinterCallback)
        self.schedule, self._base = schedule, loaded.model
        self.batches = Batches(schedule, PromptEncoder(loaded), store, args.process_index, args.world_size)
        self.terms: dict[str, float] = {}  # the last step's, each as a mean over its questions

    def get_train_dataloader(self) -> DataLoader[Any]:
        steps: Any = [{"step": step} for step in range(self.schedule.steps)]
        return DataLoader(steps, batch_size=1)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        """The gradient of the mean loss over the step's questions, one question at a time."""
        model.train()
        step, processes = int(inputs["step"]), self.args.world_size
        total, parts, last = 0.0, [], len(self.batches.passes(step)) - 1
        for number, (one, encoded) in enumerate(self.batches.step(step)):
            # FSDP reduces after every pass, since holding back would keep whole gradients on each GPU.
            with nullcontext() if number == last or self.is_fsdp_enabled else self.accelerator.no_sync(model):
                loss = self._pass(model, one, encoded, one.share * one.term.weight * processes)
            total += loss * one.share * one.term.weight
            if one.share:
                parts.append((one.term.name, loss))
        by_name = defaultdict(list)
        for name, loss in gather_object(parts):
            by_name[name].append(loss)
        self.terms = {name: math.fsum(found) / len(found) for name, found in sorted(by_name.items())}
        return torch.tensor(total * processes, device=self.args.device)  # the Trainer takes the processes' mean

    def _pass(self, model: Any, one: Pass, encoded: list[Encoded], scale: float) -> float:
        torch.manual_seed(one.noise)
        try:
            if one.term.name == CONTRAST:
                loss = contrast_loss(cosines(model, self._base, encoded), self.schedule.recipe.contrastive_temperature)
            else:
                loss = answer_loss(model, self._base, encoded[0])
            self.accelerator.backward(loss * scale)
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error):
                raise
            name, tokens = self.schedule.samples[one.question].id, sum(part.length for part in encoded)
            raise EgoqaError(f"out of memory on question {name}, which has {tokens:,} tokens; {SMALLER}") from None
        return loss.item()


class _Events(TrainerCallback):
    def __init__(
        self, trainer: ScheduledTrainer, on_step: Callable[[Json], None], on_save: Callable[[Path, int], None]
    ) -> None:
        self._trainer, self._on_step, self._on_save = trainer, on_step, on_save

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        schedule = self._trainer.schedule
        periods = filter(None, (schedule.steps_per_epoch, schedule.recipe.save_steps))
        control.should_save = any(state.global_step % period == 0 for period in periods)

    def on_log(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        if "loss" not in (logs := more["logs"]):
            return
        # In float16 the scaler expects an overflow now and then, and skips that step.
        if not math.isfinite(logs["loss"]) or not (args.fp16 or math.isfinite(logs.get("grad_norm", 0))):
            raise EgoqaError(
                f"the loss or its gradient is not a number at step {state.global_step}, so nothing more was saved; "
                "lower --learning-rate, or try another --dtype"
            )
        entry = {"step": state.global_step, "loss": logs["loss"], "learning_rate": logs["learning_rate"]}
        self._on_step(entry | (self._trainer.terms if len(self._trainer.terms) > 1 else {}))

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer.accelerator.wait_for_everyone()  # each process has a part to write
        if args.process_index == 0:
            self._on_save(Path(args.output_dir, f"checkpoint-{state.global_step}"), state.global_step)
        self._trainer.accelerator.wait_for_everyone()
