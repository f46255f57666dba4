"""Work on many media files at once. Reading, hashing and decoding all release the interpreter's lock."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from egoqa.cache.progress import stage
from egoqa.harness.core.watcher import Watcher

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8


@contextmanager
def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Iterator[Result]]:
    """The results in order. Leaving the block, as on Ctrl-C, drops the items that are not begun."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1))
    try:
        yield pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


def worked_through(
    title: str, work: Callable[[Item], Result], items: Collection[Item], watcher: Watcher
) -> list[Result]:
    """The results in order, with the work shown as a stage of this title."""
    done: list[Result] = []
    if items:
        with stage(watcher, title, len(items)), in_threads(work, items) as results:
            for result in results:
                done.append(result)
                watcher.advance()
    return done
