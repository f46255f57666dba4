"""`module:function`: a user's function from messages to text."""

import sys
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import redirect_stdout
from inspect import signature

from egoqa.cache.keys import Json
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Decoding, Response, Usage
from egoqa.harness.core.code import definition_of
from egoqa.harness.core.plugins import Registry, mistake, note_user_code
from egoqa.harness.core.snapshot import Snapshot
from egoqa.harness.models.base import Backend, Context, Failure, Job, Provider, Result
from egoqa.harness.models.hf.families import MAX_PIXELS, MAX_TOKENS, family
from egoqa.harness.models.hf.frames import Content, Geometry, Reader
from egoqa.harness.money.prices import PriceBook

_PARAMETERS = {"max_tokens": MAX_TOKENS, "temperature": 0.0, "seed": 0}  # for a function without defaults of its own
_UNCOUNTED = Usage(reported=False)


class Function(Provider, Backend):
    """Only `identify` imports the function, since a saved run's model is also looked up by its name."""

    local, options = True, frozenset()

    def identify(self, store: Store, known: Json | None, online: bool) -> Json:
        if not self.spec.revision:
            raise EgoqaError(f"the function {self.spec} needs --revision, your name for its weights, such as v1")
        name = str(self.spec)
        with redirect_stdout(sys.stderr):
            self._function = Registry("model", {}).load(name) if self.spec.function is None else self.spec.function
        self._defined = definition_of(self._function)
        note_user_code(self._defined.__module__)
        # A partial's keywords are its defaults. A torch module's own signature takes anything.
        found = signature(self._defined if hasattr(self._function, "forward") else self._function)
        self._takes = {name: found.parameters[name].default for name in _PARAMETERS if name in found.parameters}
        self._takes |= {name: _PARAMETERS[name] for name, default in self._takes.items() if default is found.empty}
        try:
            found.bind([], **self._takes)
        except TypeError as error:
            raise mistake(self._defined, f"cannot be called with the messages alone: {error}") from None
        self._snapshot = Snapshot(self._function, name.partition(":")[0])
        return {"function": name, "revision": self.spec.revision, "code": self._snapshot.digest()}

    def defaults(self) -> Json:
        decoding = {name: self._takes.get(name) for name in ("max_tokens", "temperature")}
        return {"max_pixels": MAX_PIXELS, "support_frames": 0} | decoding

    def frame_tokens(self, max_pixels: int | None, decoding: Decoding) -> int:
        return family(None).frame_tokens(max_pixels or MAX_PIXELS)

    def remarks(self, identity: Json) -> list[str]:
        lacking = ", ".join(name for name in _PARAMETERS if name not in self._takes)
        return [f"Not used by {self.spec}, which has no such parameter: {lacking}."] if lacking else []

    def check(self, job: Job) -> None:
        if job.request.decoding.choices:
            raise EgoqaError(f"{self.spec} gives no log-probabilities; use --answer-by text and a method without them")

    def estimate(self, jobs: Sequence[Job], prices: PriceBook) -> list[Usage]:
        return [_UNCOUNTED for _ in jobs]

    def open(self, context: Context) -> Backend:
        self._reader = Reader(Geometry(), context.frames)
        return self

    def complete(self, jobs: Sequence[Job]) -> Generator[list[Result], None, None]:
        for job, turns in zip(jobs, self._reader.of_jobs(jobs, ahead=2), strict=True):
            if isinstance(turns, EgoqaError):
                yield [(job, Failure(str(turns)))]
                continue
            messages = [{"role": role, "content": [*_parts(content)]} for role, content in turns]
            seed = job.request.own_seed + int(self._takes.get("seed") or 0)  # a sweep may set it in a partial
            values = vars(job.request.decoding) | {"seed": seed % 2**32}  # NumPy takes no more
            began = time.monotonic()
            with redirect_stdout(sys.stderr):
                text = self._function(messages, **{name: values[name] for name in self._takes})
            if not isinstance(text, str):
                raise mistake(self._defined, f"must return text, not {type(text).__name__}")
            yield [(job, Response(text, _UNCOUNTED, latency=time.monotonic() - began))]

    def close(self) -> None:
        self._reader.close()
        self._snapshot.discount_changes()


def _parts(content: Content) -> Iterator[Json]:
    for item in content:
        if isinstance(item, str):
            yield {"type": "text", "text": item}
        else:  # copies, since other calls show these pictures too
            yield from ({"type": "image", "image": picture.copy()} for picture in item.pictures)
