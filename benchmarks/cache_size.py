"""`cache info`, `verify`, `export` and a `prune --dry-run` on a large cache, and on one a tenth of its size.

python benchmarks/cache_size.py [--entries 1000000]

The calls have random keys, a priced model, 30 dates and replies of 400 characters. A million take 2 GB in $TMPDIR.
"""

import argparse
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from timing import EGOQA, timed

from egoqa.cache.keys import CALL, CacheEntry, digest
from egoqa.cache.store import Store
from egoqa.harness.core.chat import Response, Usage
from egoqa.harness.models.cached import entry

COMMANDS = (["info"], ["verify"], ["export", "calls.jsonl"], ["prune", "--status", "complete", "--dry-run"])


def rows(count: int) -> Iterator[tuple[str, str]]:
    days = (f"2026-11-{day:02}T12:00:00+00:00" for day in range(1, 31))
    replies = (Response("The hands show it. " * 21, Usage(20_000, 0, 100), date=day) for day in days)
    texts = [CacheEntry.of("", entry("openai/gpt-4o-mini", reply.to_json())).text for reply in replies]
    for number in range(count):
        made = CacheEntry(CALL + digest(number), texts[number % len(texts)])
        yield made.name, made.packed


def fill(folder: Path, count: int) -> None:
    """Straight into the table, which is several times quicker than the store."""
    with Store(folder) as store, closing(sqlite3.connect(store.database)) as connection, connection:
        connection.execute("PRAGMA cache_size = -300000")
        connection.executemany("INSERT INTO Cache (key, raw, mode, value) VALUES (?, 1, 1, ?)", rows(count))


def main(entries: int) -> None:
    for count in (entries // 10, entries):
        with tempfile.TemporaryDirectory() as folder:
            work = Path(folder)
            fill(work / "cache", count)
            print(f"{count:,} entries, {(work / 'cache/cache.db').stat().st_size / 1e6:,.0f} MB")
            for command in COMMANDS:
                before = os.times()
                took = timed([EGOQA, "cache", *command, "--cache", "cache"], work)
                after = os.times()
                cpu = after.children_user + after.children_system - before.children_user - before.children_system
                print(f"  {command[0]}: {took.seconds:.1f} s ({cpu:.1f} s of CPU), {took.megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    main(parser.parse_args().entries)
