"""Keeping a vLLM server up from one run to the next, since it takes a minute or more to start."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from egoqa.cache.keys import Json
from egoqa.harness.models.vllm.spec import Limits

if TYPE_CHECKING:
    from egoqa.harness.models.vllm.server import Server


@dataclass
class Keeper:
    lasting: bool = False  # its server stays up when a run ends
    server: "Server | None" = None
    planned: dict[str, Limits] = field(default_factory=dict)  # by model, for all the calls that were estimated

    def take(self, wanted: "Server") -> "Server":
        """The server that it holds, if that is the same."""
        if not self.server or self.server != wanted:
            self.release()
            self.server = wanted
        return self.server

    def release(self, unless: Json | None = None) -> None:
        """Free the device, unless the server is that of the model with this identity."""
        if self.server and self.server.identity != unless:
            self.server.stop()


_lasting: ContextVar[Keeper | None] = ContextVar("keeper", default=None)


def keeper() -> Keeper:
    return _lasting.get() or Keeper()


@contextmanager
def keeping_vllm() -> Iterator[None]:
    """Within this block, a `vllm/` model's server stays up from one run to the next, until its device is needed."""
    token = _lasting.set(held := _lasting.get() or Keeper(lasting=True))
    try:
        yield
    finally:
        _lasting.reset(token)
        if not _lasting.get():
            held.release()
