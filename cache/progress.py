"""Progress of long work."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import Protocol, TypeVar

Batch = TypeVar("Batch", bound=Sized)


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
