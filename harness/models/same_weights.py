"""A server can get new weights under an old name. After any sign of a change, it must repeat some stored replies."""

import json
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from msgspec import convert

from egoqa.cache.keys import Json, digest
from egoqa.cache.store import Store
from egoqa.errors import Stopped
from egoqa.harness.core.chat import Decoding, Image, Message, Request, Response, Video
from egoqa.harness.models.base import Context, Provider

Reply = tuple[Request, Response]
Ask = Callable[[Request], Response | None]

WATCH_SECONDS = 2.0  # no server restarts quicker
_KEPT = 12  # calls that are kept to ask again
_LEAST_ASKED = 3
_COMPARED = 100  # characters of a reply. Further on, rounding alone can take the same weights another way
_ENOUGH = 200  # characters that must agree in all, or else every kept call is asked


class WeightsGuard:
    def __init__(self, provider: Provider, store: Store, identity: Json) -> None:
        self._provider, self._store = provider, store
        self._name = "weights:" + digest(identity)
        self._note: Json | None = None  # the server's `state` and the kept `calls`, once they are confirmed
        self._watched = time.monotonic()

    def confirm(self, reused: list[Reply], media: Iterable[Image | Video], ask: Ask) -> None:
        """Raises `Stopped` unless the server still has the weights that gave the cache's replies.

        `media` are this run's frames and clips, which may have moved since the calls were kept.
        """
        note = self._stored()
        if self._note or (found := self._provider.server_state(note["state"])) is None:
            return
        paths = {part.digest: part.path for part in media} if found.changed else {}
        if found.changed and not _repeats([*reused[:_KEPT], *(_restored(call, paths) for call in note["calls"])], ask):
            spec = self._provider.spec
            key = f" --api-key-env {spec.api_key_env}" if spec.api_key_env else ""
            raise Stopped(
                f"the server of {spec} has restarted or changed, and did not repeat the replies that are cached for "
                "it. If it has other weights now, name them with --revision NAME. If they are the same, say so with "
                f"`egoqa models {spec} --base-url {spec.address}{key} --same-weights`, on the same --cache"
            )
        self._note = note
        self._save(found.state, note["calls"])
        self.keep(reused)

    def accept(self) -> bool:
        """Take the user's word that the weights are the same. False where there is no server to watch."""
        note = self._stored()
        if found := self._provider.server_state(note["state"]):
            self._store.set_note(self._name, note | {"state": found.state})
        return found is not None

    def watch(self) -> None:
        """Call this before storing replies. Raises `Stopped` if the server has changed during the run."""
        if self._note and time.monotonic() - self._watched >= WATCH_SECONDS:
            self._require_unchanged(self._note)

    def start_late(self) -> None:
        """In place of `confirm`, for a server that came up only after the command had started."""
        self._require_unchanged(self._stored())

    def _require_unchanged(self, note: Json) -> None:
        if found := self._provider.server_state(note["state"]):
            if found.changed:
                raise Stopped(
                    f"the server of {self._provider.spec} restarted or changed during the run. Earlier replies are "
                    "kept. The same command checks that it has the same weights, and resumes"
                )
            self._save(found.state, note["calls"])
        self._watched = time.monotonic()

    def keep(self, replies: Iterable[Reply]) -> None:
        if not self._note or len(calls := list(self._note["calls"])) >= _KEPT:
            return
        for request, response in replies:
            if len(calls) < _KEPT and not response.is_empty and (call := _kept(request, response)) not in calls:
                calls.append(call)
        self._save(self._note["state"], calls)

    def _stored(self) -> Json:
        return self._store.note(self._name) or {"state": None, "calls": []}

    def _save(self, state: Json, calls: list[Json]) -> None:
        if (note := {"state": state, "calls": calls}) != self._note and self._store.writable:
            self._store.set_note(self._name, note)
        self._note = note


def keep_revision_private(provider: Provider, context: Context) -> None:
    """A --revision leaves the address out of the identity, so a forgotten --base-url would pass for the same model."""
    spec, name = provider.spec, "private:" + digest(context.identity)
    if spec.revision and not provider.vendor:
        context.store.set_note(name, {"address": spec.address})
    elif spec.revision and (note := context.store.note(name)):
        raise Stopped(
            f"--revision {spec.revision} names the weights of {spec} at {note['address']}, and not the vendor's; "
            "give --base-url, or another --revision"
        )


def _repeats(replies: list[Reply], ask: Ask) -> bool:
    """False also where none of them can be asked. With no reply that could be mixed up, there is nothing to check."""
    usable = {digest(request.to_json()): (request, old) for request, old in replies if not old.is_empty}
    asked = agreed = 0
    at_hand = [reply for reply in usable.values() if all(os.path.exists(part.path) for part in reply[0].media())]
    for request, old in sorted(at_hand, key=lambda reply: reply[1].usage.input)[:_KEPT]:
        if (new := ask(request)) is None:
            continue
        if not _alike(old, new):
            return False
        asked, agreed = asked + 1, agreed + (_COMPARED if old.values else len(old.text[:_COMPARED]))
        if asked >= _LEAST_ASKED and agreed >= _ENOUGH:
            break
    return asked > 0 or not usable


def _alike(old: Response, new: Response) -> bool:
    if old.usage.reported and new.usage.reported and abs(old.usage.input - new.usage.input) > old.usage.input / 50:
        return False  # it takes the prompt in another way: cut short, or with frames of another size
    if old.values and new.values:
        likeliest = max(old.values, key=old.values.__getitem__)
        return abs(old.values[likeliest] - new.values.get(likeliest, -99.0)) < 0.1
    return old.text[:_COMPARED] == new.text[:_COMPARED]


def _kept(request: Request, response: Response) -> Json:
    """As plain JSON, which is how it comes back from the cache."""
    call = {
        "messages": [message.to_json() for message in request.messages],
        "paths": {part.digest: os.path.abspath(part.path) for part in request.media()},
        "decoding": request.decoding.to_json(),
        "response": replace(response, text=response.text[:_COMPARED]).to_json(),
    }
    return dict(json.loads(json.dumps(call)))


def _restored(call: Json, current: dict[str, str]) -> Reply:
    paths = call["paths"] | current

    def with_paths(message: Message) -> Message:
        parts = (p if isinstance(p, str) else replace(p, path=paths[p.digest]) for p in message.parts)
        return Message(message.role, tuple(parts))

    messages = tuple(with_paths(Message.from_json(message)) for message in call["messages"])
    return Request(messages, convert(call["decoding"], Decoding)), convert(call["response"], Response)
