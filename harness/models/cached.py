"""The one wrapper through which every model call passes."""

import json
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path

from msgspec import convert

from egoqa.cache.keys import Json, digest
from egoqa.cache.notes import IDENTITIES, KnownModel, NoteKind, Notes
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError, Stopped
from egoqa.harness.core.chat import Response
from egoqa.harness.core.files import read_table, user_path
from egoqa.harness.core.plugins import mistake
from egoqa.harness.core.plural import counted
from egoqa.harness.core.settings import Settings
from egoqa.harness.models.base import Backend, Context, Failure, Job, Provider, Result
from egoqa.harness.models.released import holds_fault, stored_reply
from egoqa.harness.models.same_weights import WeightsCheck
from egoqa.harness.models.spec import ModelSpec
from egoqa.harness.money.prices import PriceBook
from egoqa.harness.money.spending import Billed, Spending
from egoqa.harness.prompting.prompter import decoding_of
from egoqa.harness.runs.record import ModelRef

TRAINING_FILE = "egoqa-training.json"
_OPTIONS = "provider_options"
_POLL_SECONDS = 0.5
_REMINDER_SECONDS = 300
_MARKS = Notes(NoteKind.MARKS, list[str], "marks")


def identity_note(spec: ModelSpec) -> str:
    """The name under which the cache remembers what a model's options stood for."""
    named = [str(spec), spec.address, spec.revision, spec.adapter, vars(spec).get("dtype")]
    return IDENTITIES.name(digest([*named, *_reply_options(spec).items()]))


def _reply_options(spec: ModelSpec) -> Json:
    """The provider's recorded options that are set. They are in the identity; `hf/` puts --dtype there itself."""
    usual = type(spec)(spec.provider, spec.name).recorded()
    return {name: value for name, value in spec.recorded().items() if name != "dtype" and value != usual[name]}


class CachedModel:
    """Knows a model's identity, and builds its back end only when something is not in the cache."""

    def __init__(
        self,
        provider: Provider,
        store: Store,
        online: bool,
        known: Json | None = None,
        billed: Callable[[Response], None] = lambda response: None,
    ) -> None:
        """`billed` is told of each prompt that checks a server's weights."""
        self.provider, self.store = provider, store
        self.name, self.note = str(provider.spec), identity_note(provider.spec)
        self._backend: Backend | None = None
        self._quiet_until = 0.0
        remembered = IDENTITIES.get(store, self.note)
        known = known or (remembered.identity if remembered else None)
        found = self._identify(known, online)
        self.confirmed = found is not None
        self.identified = bool(found or known)
        # No reply is ever stored under the placeholder, so every call of an unidentified model misses.
        identity = found or known or {"unresolved": self.note}
        self.identity: Json = json.loads(json.dumps(identity, sort_keys=True))  # as it comes back from the cache
        self.trained_on: list[str] = self._training_marks() or (
            remembered.trained_on if remembered and remembered.identity == self.identity else []
        )
        current = KnownModel(self.identity, self.trained_on)
        self._news = current if found and online and current != remembered else None
        self.changed = bool(found and remembered and self.identity != remembered.identity)
        self.weights = WeightsCheck(provider, store, self.identity, billed)
        if not remembered:
            self.remember()

    @property
    def reference(self) -> ModelRef:
        """How a run records it as a judge, a reader or a method's helper, which is asked with its own decoding."""
        decoding = decoding_of(Settings().with_defaults(self.provider.defaults()))
        return ModelRef(self.name, self.identity, self.note, decoding)

    def remember(self) -> None:
        """Let `--offline` use this identity from now on. Call this only once the identity has given a reply."""
        if self._news:
            IDENTITIES.put(self.store, self.note, self._news)
            self._news = None
        self.weights.save()

    def require_reachable(self) -> None:
        """Cached replies can be used under a remembered identity, but a new call needs a confirmed one."""
        if not self.confirmed and (found := self._identify(None, True)) != self.identity:
            where = f" at {self.provider.spec.address}" if self.provider.spec.address else ""
            if found:
                raise Stopped(f"cannot tell which weights {self.name}{where} has; run again, or give --revision")
            raise Stopped(f"cannot reach {self.name}{where}; check the name and that it is up, then run again")
        self.confirmed = True
        self.weights.require()

    def complete(
        self, jobs: Sequence[Job], spending: Spending, prices: PriceBook, notify: Callable[[str], None]
    ) -> Generator[list[Result], None, None]:
        """Each response is on disk before it is passed on. A call that another process has claimed is waited for."""
        self.store.require_writable()
        while jobs:
            with self.store.claim(job.key for job in jobs) as claim:
                # Look again: another process may have stored a reply before this one got the claim.
                stored = {job.key: found for job in jobs if (found := stored_reply(self.store.get(job.key)))}
                yield [(job, stored[job.key]) for job in jobs if job.key in stored]
                if new := [job for job in jobs if job.key in claim.keys and job.key not in stored]:
                    yield from self._make(new, self._opened(spending, prices, notify), spending)
            jobs = [job for job in jobs if job.key not in claim.keys and job.key not in stored]
            if jobs and not new:
                if time.monotonic() >= self._quiet_until:
                    self._quiet_until = time.monotonic() + _REMINDER_SECONDS
                    notify(f"Waiting for {counted(len(jobs), 'call')} that {' and '.join(claim.holders)} will make.")
                time.sleep(_POLL_SECONDS)

    def _identify(self, known: Json | None, online: bool) -> Json | None:
        if (found := self.provider.identify(self.store, known, online)) is None:
            return None
        if not isinstance(found, dict):
            raise mistake(self.provider.identify, "must return a dict of what decides the model's replies, or None")
        weights = {name: value for name, value in found.items() if name != _OPTIONS}  # it may be an earlier identity
        return weights | {_OPTIONS: options} if (options := _reply_options(self.provider.spec)) else weights

    def _opened(self, spending: Spending, prices: PriceBook, notify: Callable[[str], None]) -> Backend:
        if self._backend is None:
            self.require_reachable()
            context = Context(self.identity, self.store, spending, notify, prices, self.store.frames)
            self._backend = self.provider.open(context)
            if not isinstance(self._backend, Backend):
                self._backend = None
                raise mistake(self.provider.open, "must return a Backend")
        return self._backend

    def _make(self, jobs: Sequence[Job], backend: Backend, spending: Spending) -> Generator[list[Result], None, None]:
        missing = {job.key for job in jobs}
        complete = backend.complete
        if not isinstance(batches := complete(jobs), Generator):
            raise mistake(complete, "must yield lists of (job, response) pairs")
        with closing(batches):
            for results in batches:
                if not (isinstance(results, list) and all(map(_is_result, results))):
                    raise mistake(complete, "must yield lists of pairs: a job, and its Response or Failure")
                missing -= {job.key for job, _ in results}
                fresh = {job.key: reply.to_json() for job, reply in results if isinstance(reply, Response)}
                paid = (reply for job, reply in results if isinstance(reply, Response) and job.phase.is_model_call)
                spending.billed += [Billed(self.name, reply, is_reply=True) for reply in paid]
                if fresh:
                    self.weights.watch(backend.outages)
                kept = self.store.add({key: entry(self.name, response) for key, response in fresh.items()}, holds_fault)
                if fresh:
                    self.remember()
                yield [
                    (job, convert(kept[job.key]["response"], Response) if job.key in kept else reply)
                    for job, reply in results
                ]
        if missing:
            raise mistake(complete, f"ended without a result for {counted(len(missing), 'job')}")

    def close(self) -> None:
        if self._backend:
            self._backend.close()
            self._backend = None

    @property
    def training_files(self) -> list[Path]:
        folders = [self.provider.spec.name, self.provider.spec.adapter] if self.provider.local else []
        return [file for folder in folders if folder and (file := user_path(folder) / TRAINING_FILE).is_file()]

    def _training_marks(self) -> list[str]:
        marks = sorted({mark for file in self.training_files for mark in _marks_in(file)})
        if not (weights := self.identity.get("adapter") or self.identity.get("weights")):
            return marks
        # By the weights too, as an adapter is often copied without its provenance.
        noted = _MARKS.get(self.store, str(weights)) or []
        if marks and marks != noted:
            _MARKS.put(self.store, str(weights), marks)
        return marks or noted


def _is_result(result: object) -> bool:
    match result:
        case (Job(), Response(text=str()) | Failure()):
            return True
    return False


def _marks_in(file: Path) -> list[str]:
    marks = read_table(file).get("marks")
    if not isinstance(marks, list) or not all(isinstance(mark, str) for mark in marks):
        raise EgoqaError(f"{file}: damaged: `marks` must be a list of texts")
    return marks


def entry(model: str, response: Json) -> Json:
    """A call as the cache holds it."""
    return {"model": model, "response": response}
