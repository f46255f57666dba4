"""The curriculum's measure: the untuned model's loss on each answer, cached like any other call."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

import torch
from accelerate.utils import gather_object

from egoqa.cache.keys import call_key
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Request, Response, Usage
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.models.cached import entry
from egoqa.harness.models.hf.encoding import PromptEncoder
from egoqa.harness.models.hf.frames import Reader
from egoqa.harness.models.hf.loading import load
from egoqa.harness.models.hf.memory import release_memory
from egoqa.harness.train import processes
from egoqa.harness.train.losses import answer_loss
from egoqa.harness.train.plan import TrainingPlan
from egoqa.harness.train.schedule import Chat

_AHEAD = 4


def difficulties(plan: TrainingPlan, device: str, watcher: Watcher) -> dict[str, float]:
    """By question id. Each process measures its share, and all of them get the whole."""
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
