"""Shared by the model benchmarks: a timed run, and the plain loop over the very requests that it made."""

import argparse
import os
import platform
import random
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Threads that spin while they wait slow torch down severalfold as soon as anything else wants a core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# As the command line does.
os.environ |= {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "EGOQA_KEEP_FREED_MEMORY": "1"}

import torch

from egoqa import api
from egoqa.harness.core.settings import Settings
from egoqa.harness.models.hf.encoding import PromptEncoder
from egoqa.harness.models.hf.loading import load
from egoqa.harness.models.hf.memory import release_memory
from egoqa.harness.runs.record import Call

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from kit.tiny import tiny_model


@dataclass(frozen=True)
class Timed:
    run: api.Run
    seconds: float  # all of it: hashing, loading the model, the calls, the cache and the run folder

    @property
    def calls(self) -> list[Call]:
        return list(self.run.calls.values())

    @property
    def computed(self) -> int:
        """Prompt tokens that went through the model."""
        return sum(call.response.usage.input - call.response.usage.cached for call in self.calls)

    def share(self, calls: Sequence[Call]) -> float:
        """The part of the whole time that falls to these calls."""
        return self.seconds * _latency(calls) / _latency(self.calls)

    def groups(self) -> list[list[Call]]:
        """For each domain and type, its dialogue's turns and its answers."""
        owner = {record.trials[0].call: (record.domain, record.type) for record in self.run.records}
        found = []
        for name in sorted(set(owner.values()), key=str):
            answers = [call for call in self.calls if owner.get(call.key) == name]
            prefix = answers[0].request.prefix
            found.append([call for call in self.calls if call.phase == "dialogue" and _opens(call, prefix)] + answers)
        return found


def timed(folder: Path, model: str | Path, **settings: Any) -> Timed:
    """With an empty cache."""
    start = time.perf_counter()
    run = api.run("egocross", model=f"hf/{model}", cache=folder / "cache", out=folder / "run", **settings)
    seconds = time.perf_counter() - start
    if failed := [record for record in run.records if record.error]:
        raise SystemExit(f"{len(failed)} questions failed, such as {failed[0].id}: {failed[0].error}")
    return Timed(run, seconds)


def plain_loop(model: str | Path, calls: Sequence[Call], **options: Any) -> dict[str, float]:
    """Each call's seconds for reading the frames, then the processor and `generate` on the whole conversation."""
    release_memory()
    loaded = load(str(model), **options)
    encoder, same, seconds = PromptEncoder(loaded), 0, {}
    for call in calls:
        start = time.perf_counter()
        encoded, limit = encoder.encode(call.request.messages), call.request.decoding.max_tokens
        tokens = loaded.model.generate(
            **encoded.to(loaded.model), do_sample=False, use_cache=True, max_new_tokens=limit
        )
        text = loaded.processor.tokenizer.decode(tokens[0, encoded.length :], skip_special_tokens=True)
        seconds[call.key] = time.perf_counter() - start
        same += text.strip() == call.response.text
    print(f"same reply from the plain loop: {same} of {len(calls)} calls")
    return seconds


def add_sampling(parser: argparse.ArgumentParser, each: int) -> None:
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--each", type=int, default=each, help="time the plain loop on N calls of every group")
    how.add_argument("--groups", type=int, help="or on every call of N groups")
    parser.add_argument("--seed", type=int, default=0, help="draws them")


def against_sample(fast: Timed, model: str | Path, given: argparse.Namespace, **options: Any) -> None:
    """Groups differ tenfold in what they gain, so a few calls from each say more than a few whole groups."""
    draw, groups = random.Random(given.seed), fast.groups()
    if given.groups:
        calls = [call for group in draw.sample(groups, min(given.groups, len(groups))) for call in group]
        print(f"{given.groups} groups, with prompts {_tokens(calls) // len(calls):,} tokens long on average")
        report(sum(plain_loop(model, calls, **options).values()), fast.share(calls))
        return
    drawn = [draw.sample(group, min(given.each, len(group))) for group in groups]
    seconds = plain_loop(model, [call for sample in drawn for call in sample], **options)
    print(f"they took {sum(seconds.values()):.1f} s, scaled to the whole run by each group's prompt tokens")
    scaled = (
        sum(seconds[call.key] for call in sample) * _tokens(group) / _tokens(sample)
        for group, sample in zip(groups, drawn, strict=True)
    )
    report(sum(scaled), fast.seconds)


def report(plain: float, ours: float) -> None:
    print(f"plain loop {plain:.1f} s, egoqa {ours:.1f} s: {plain / ours:.1f} times as fast", flush=True)


def random_model(family: str, folder: Path, data: str, **options: Any) -> Path:
    """One whose replies have a fixed length. It knows the dataset's words, so that text has its usual size."""
    task = api.load_task("egocross")
    samples = task.load(api.Source(Path(data)), "test")
    prompts = api.Prompter(task, Settings())
    corpus = [*prompts.templates.values(), *(" ".join([s.question, *s.options]) for s in samples)]
    return tiny_model(family, folder, corpus=corpus, endless=True, **options)


def hardware() -> str:
    return f"{platform.machine()}, {os.cpu_count()} cores, {torch.get_num_threads()} threads, torch {torch.__version__}"


def _opens(call: Call, prefix: tuple[str, ...]) -> bool:
    return tuple(message.digest for message in call.request.messages) == prefix[: len(call.request.messages)]


def _latency(calls: Sequence[Call]) -> float:
    return sum(call.response.latency for call in calls)


def _tokens(calls: Sequence[Call]) -> int:
    return sum(call.response.usage.input for call in calls)
