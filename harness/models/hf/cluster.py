"""Replicas of a model as Ray actors. The driver reads the frames and sends them, so workers need no data files."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import ray
import torch
from ray.exceptions import OutOfMemoryError, RayActorError

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError, Stopped
from egoqa.harness.core.chat import Response
from egoqa.harness.models.base import Backend, Context, Failure, Job, Result
from egoqa.harness.models.hf.frames import Geometry, Reader, Shot, Turn, shots
from egoqa.harness.models.hf.prefix_groups import Chain, PrefixGroups, chains
from egoqa.harness.models.hf.rayhost import connected
from egoqa.harness.models.hf.replica import Replica
from egoqa.harness.models.hf.replies import LocalRequest
from egoqa.harness.models.hf.spec import LocalSpec

_IN_FLIGHT = 2  # batches for each worker: one computing, one waiting
_PATIENCE = 120
_DEATHS = (RayActorError, OutOfMemoryError)


class Actor:
    def start(self, spec: LocalSpec, identity: Json, threads: int) -> tuple[Geometry, int, int, list[str]] | str:
        """What the driver needs to know, or why the model cannot be loaded."""
        torch.set_num_threads(min(threads, os.cpu_count() or 1))
        self._notes: list[str] = []
        try:
            self._model = Replica(spec, identity, None, self._notes.append)
        except EgoqaError as error:
            return str(error)
        self._held: dict[Hashable, Shot] = {}
        return self._model.encoder.geometry, self._model.path.rows, os.getpid(), self._notes

    def answer(self, asks: list[LocalRequest]) -> tuple[list[Response | Failure], list[str]]:
        """The outcomes, and all the notes so far."""
        asks = [_with_shots(ask, lambda shot: shot if shot.pictures else self._held[shot.key]) for ask in asks]
        self._held = {shot.key: shot for shot in shots(asks[-1].turns)}
        if any(shot.times for ask in asks for shot in shots(ask.turns)):
            self._model.expect_video()
        outcomes = dict(pair for answers in self._model.path.answer(enumerate(asks)) for pair in answers)
        return [outcomes[number] for number in range(len(asks))], self._notes


@dataclass
class Worker:
    actor: Any
    reader: Reader
    rows: int
    pid: int
    seen: set[Chain] = field(default_factory=set)
    held: frozenset[Hashable] = frozenset()  # its latest request's shots, which need not be sent again
    flights: deque[tuple[Any, list[Job]]] = field(default_factory=deque)


class Cluster(Backend):
    def __init__(self, spec: LocalSpec, context: Context) -> None:
        if ":" in (spec.device or ""):
            raise EgoqaError("Ray assigns the workers' GPUs: use --device cuda, and CUDA_VISIBLE_DEVICES to limit them")
        self._notify, self._noted = context.notify, set[str]()
        self._frames = context.frames
        self.workers: dict[int, Worker] = {}
        self._stack = ExitStack()
        try:
            self._stack.enter_context(connected(spec.ray_address, spec.workers))
            self._start(spec, context.identity)
        except BaseException:
            self.close()
            raise

    def _start(self, spec: LocalSpec, identity: Json) -> None:
        total = ray.cluster_resources()
        gpus = 0 if spec.device in ("cpu", "mps") else int(total.get("GPU", 0))
        needs = {
            "num_gpus": _share(gpus, spec.workers),
            "num_cpus": _share(int(total.get("CPU", 0)), spec.workers),
            "scheduling_strategy": "SPREAD",
        }
        threads = max(1, int(total.get("CPU", 1) if spec.ray_address else torch.get_num_threads()) // spec.workers)
        # A worker has another working directory.
        name = _absolute(spec.name) if "weights" in identity else spec.name
        spec = spec.replace(name=name, adapter=spec.adapter and _absolute(spec.adapter), base_url=None)
        remote: Any = ray.remote(Actor)
        actors = [remote.options(**needs).remote() for _ in range(spec.workers)]
        for actor in actors:
            self._stack.callback(ray.kill, actor)
        starts = [actor.start.remote(spec, identity, threads) for actor in actors]
        while waiting := ray.wait(starts, num_returns=len(starts), timeout=_PATIENCE)[1]:
            self._notify(f"Waiting for {len(waiting)} of {len(starts)} Ray workers to get a device and load the model.")
        for number, (actor, start) in enumerate(zip(actors, starts, strict=True)):
            try:
                started = ray.get(start)
            except _DEATHS as error:
                raise EgoqaError(f"a Ray worker died while loading {spec}: {error}") from None
            if isinstance(started, str):
                raise EgoqaError(f"on a Ray worker: {started}")
            geometry, rows, pid, notes = started
            self.workers[number] = Worker(actor, Reader(geometry, self._frames), rows, pid)
            self._stack.callback(self.workers[number].reader.close)
            self._pass_on(notes)

    def _pass_on(self, notes: Sequence[str]) -> None:
        """Each once, however many workers make it."""
        for note in notes:
            if note not in self._noted:
                self._noted.add(note)
                self._notify(note)

    def complete(self, jobs: Sequence[Job]) -> Generator[list[Result], None, None]:
        schedule = PrefixGroups(jobs)
        for worker in self.workers.values():
            worker.flights.clear()  # of a call that was abandoned
        while not schedule.empty or any(worker.flights for worker in self.workers.values()):
            if not self.workers:
                raise Stopped("every Ray worker has died; if memory ran out, lower --workers or --batch-size")
            schedule.assign({n: worker.seen for n, worker in self.workers.items() if not worker.flights})
            for depth in range(_IN_FLIGHT):
                for number, worker in self.workers.items():
                    if len(worker.flights) == depth and (unread := _send(worker, schedule.take(number, worker.rows))):
                        yield unread
            if oldest := {worker.flights[0][0]: n for n, worker in self.workers.items() if worker.flights}:
                number = oldest[ray.wait(list(oldest))[0][0]]
                if results := self._receive(number, schedule):
                    yield results

    def _receive(self, number: int, schedule: PrefixGroups) -> list[Result]:
        worker = self.workers[number]
        try:
            outcomes, notes = ray.get(worker.flights[0][0])
        except _DEATHS:
            schedule.release(number, [job for _, batch in self.workers.pop(number).flights for job in batch])
            self._notify(f"A Ray worker (process {worker.pid}) died; {len(self.workers)} left to take its questions.")
            return []
        self._pass_on(notes)
        return list(zip(worker.flights.popleft()[1], outcomes, strict=True))

    def close(self) -> None:
        self._stack.close()


def _send(worker: Worker, jobs: list[Job]) -> list[Result]:
    """Returns the failures of jobs whose frames cannot be read."""
    unread: list[Result] = []
    asks, sent = [], []
    for job, turns in zip(jobs, worker.reader.of_jobs(jobs, len(jobs)), strict=True):
        if isinstance(turns, EgoqaError):
            unread.append((job, Failure(str(turns))))
        else:
            ask = LocalRequest.of(job, turns)
            asks.append(_with_shots(ask, lambda shot: Shot(shot.key, ()) if shot.key in worker.held else shot))
            sent.append(job)
    if sent:
        worker.flights.append((worker.actor.answer.remote(asks), sent))
        worker.seen.update(chain for job in sent for chain in chains(job.request))
        worker.held = frozenset(shot.key for shot in shots(asks[-1].turns))
    return unread


def _with_shots(ask: LocalRequest, change: Callable[[Shot], Shot]) -> LocalRequest:
    turns = [Turn(role, [i if isinstance(i, str) else change(i) for i in content]) for role, content in ask.turns]
    return replace(ask, turns=turns)


def _share(units: int, workers: int) -> float:
    """One for each worker, or a fraction where there are too few."""
    return math.floor(1000 / math.ceil(workers / units)) / 1000 if units else 0


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
