"""Small caches, and direct access to their databases."""

import sqlite3
from contextlib import closing

from egoqa.cache.store import Store
from egoqa.harness.core.chat import Response
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.models.cached import entry


def sql(folder, statement, *values):
    with closing(sqlite3.connect(folder / "cache.db")) as connection, connection:
        return connection.execute(statement, values).fetchall()


def filled(folder, **texts):
    with Store(folder) as store:
        store.add({key: entry("m", Response(text, date="2026-01-01").to_json()) for key, text in texts.items()})
    return folder


def names_in(folder, prefix):
    return sorted(name for (name,) in sql(folder, "SELECT key FROM Cache") if name.startswith(prefix))


def texts_in(folder):
    with Store(folder) as store:
        return {name.removeprefix("call:"): store.note(name)["response"]["text"] for name in names_in(folder, "call:")}


class Stages(Watcher):
    """Keeps each stage's title, its total and the steps that it took."""

    def __init__(self):
        self.stages = []

    def begin(self, title, total):
        self.stages.append((title, total, []))

    def advance(self, steps=1, title=None):
        self.stages[-1][2].append(steps)
