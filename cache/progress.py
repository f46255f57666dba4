"""Progress of long work."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Protocol, TypeVar

T = TypeVar("T")
Batch = TypeVar("Batch", bound=Sized)

_AT_ONCE = 5000  # in one commit, so that runs which share the cache never wait long


class Tracker(Protocol):
    """The part of the harness's `Watcher` that the cache uses."""

    def begin(self, title: str, total: int) -> None: ...

    def advance(self, steps: int = 1) -> None: ...

    def end(self) -> None: ...


@contextmanager
def stage(progress: Tracker, title: str, total: int) -> Iterator[None]:
    progress.begin(title, total)
    try:
        yield
    finally:
        progress.end()


def tracked(batches: Iterable[Batch], title: str, total: int, progress: Tracker) -> Iterator[Batch]:
    with stage(progress, title, total):
        for batch in batches:
            yield batch
            progress.advance(len(batch))


def in_batches(items: Sequence[T], title: str, progress: Tracker) -> Iterator[Sequence[T]]:
    batches = (items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE))
    return tracked(batches, title, len(items), progress)
