"""Replicas of a model as Ray actors. The driver reads the frames and sends them, so workers need no data files."""

import logging
import math
import os
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import ray
import torch
from ray._private import node, ray_constants
from ray._private import worker as ray_worker
from ray.exceptions import OutOfMemoryError, RayActorError

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError, Stopped
from egoqa.harness.core.chat import Response
from egoqa.harness.models.base import Backend, Context, Failure, Job, Result
from egoqa.harness.models.hf.backend import Replica
from egoqa.harness.models.hf.frames import Geometry, Reader, Shot, Turn, shots
from egoqa.harness.models.hf.identity import absolute
from egoqa.harness.models.hf.prefix_groups import Chain, PrefixGroups, chains
from egoqa.harness.models.hf.replies import LocalRequest
from egoqa.harness.models.hf.spec import LocalSpec

_IN_FLIGHT = 2  # batches for each worker: one computing, one waiting
_PATIENCE = 120
_DEATHS = (RayActorError, OutOfMemoryError)
_LOCAL = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: use loopback, and look for no outward address
}
_STORE_BYTES = 512 << 20  # for each worker's frames in transit

_users = 0  # a model and its judge share one connection
_connection = ExitStack()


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
        name = absolute(spec.name) if "weights" in identity else spec.name
        spec = spec.replace(name=name, adapter=spec.adapter and absolute(spec.adapter), base_url=None)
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


@contextmanager
def connected(address: str | None, workers: int) -> Iterator[None]:
    """Joins a Ray cluster, or starts one that talks to nothing but this machine.

    A connection that the calling program made itself is used and left open.
    """
    global _users
    if ray.is_initialized() and not _users:
        yield
        return
    if not _users:
        try:
            _join(address) if address else _start(workers)
        except (OSError, ValueError, RuntimeError) as error:
            raise EgoqaError(f"cannot {f'join Ray at {address}' if address else 'start Ray'}: {error}") from None
        _connection.enter_context(_reports_on_stderr())
        _connection.callback(ray.shutdown)
    _users += 1
    try:
        yield
    finally:
        _users -= 1
        if not _users:
            _connection.close()


def _reports_on_stderr() -> AbstractContextManager[object]:
    """Ray prints a worker's death on stdout, which is for results."""
    show = ray_worker.print_to_stdstream
    return mock.patch.object(
        ray_worker, "print_to_stdstream", lambda data, *a, **k: show(data | {"is_err": True}, *a, **k)
    )


def _join(address: str) -> None:
    if address == "local":  # Ray's word for a new cluster with its own defaults
        raise ValueError("leave out --ray-address to run the workers on this machine")
    ray.init(address, log_to_driver=False, logging_level=logging.ERROR)


def _start(workers: int) -> None:
    with (
        mock.patch.dict(os.environ, _LOCAL),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read from the environment on import
        # With the dashboard and usage statistics off, Ray still starts this process, and it asks the metadata
        # addresses of three clouds where it is running. No option prevents that, and actors do not need it.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        ray.init(
            "local",
            num_cpus=workers,
            resources={"TPU": 0},  # detecting them also asks a metadata server
            object_store_memory=_STORE_BYTES * workers,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
