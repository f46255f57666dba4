"""What earlier releases left in a cache, read so that no call is paid for twice and no wrong reply is reused.

Release 0.1 stored some faults of servers as if they were replies, and such a call is asked again; 0.2 marked a reply
that was really empty. Release 0.1 also gave a compatible server's model an identity with more fields, and replies under
one are found. And it garbled some prompts of some local models, and its replies to their other prompts are reused.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Protocol

from msgspec import convert

from egoqa.cache.keys import Json, call_key, digest
from egoqa.cache.notes import NoteKind, Notes
from egoqa.cache.store import Store
from egoqa.harness.core.chat import Message, Request, Response, Video
from egoqa.harness.models.base import Backend, Context, Job, Result

_SAID_NOTHING_IN_0_2 = "EMPTY"  # that release put this into `reason`
_PROVIDERS = ("openai/", "gemini/", "vertex/")
_FAULTS_AS_BLOCKS = frozenset(
    {"NO_CANDIDATE", "MALFORMED_RESPONSE", "MISSING_THOUGHT_SIGNATURE", "PUP_LIMITED_DISABLED", "NO_IMAGE"}
    | {"FINISH_REASON_UNSPECIFIED", "MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"}
)
_HISTORIES = Notes(NoteKind.SERVED, list[Json], "identities")

# Release 0.1 took all other fields of the server's listing into the identity.
_LEFT_OUT = frozenset(
    {"object", "permission", "status", "state", "loaded", "pricing", "description"}
    | {"created", "created_at", "modified_at", "updated_at", "max_model_len"}
)
CAREFUL_PROMPTS = {"prompts": 2}
"""In the identity of a model whose template `needs_care`, to keep its replies apart from those to garbled prompts."""


def is_fault(model: str, response: Response) -> bool:
    if not model.startswith(_PROVIDERS):
        return False
    if response.finish == "blocked":
        return response.reason in _FAULTS_AS_BLOCKS
    if response.values is not None or response.text.strip():
        return False
    if response.finish == "length":
        return response.usage.reported and not (response.usage.output or response.usage.thinking)
    # Unless it is marked as really empty, the answer may have been in a field that was not read.
    return not (response.said_nothing or response.reason == _SAID_NOTHING_IN_0_2)


def holds_fault(entry: Json) -> bool:
    """For a call as the cache holds it."""
    return stored_reply(entry) is None


def stored_reply(entry: Json | None) -> Response | None:
    """The reply in a cache's entry. None if there is no entry, or if it holds a fault."""
    response = convert(entry["response"], Response) if entry else None
    return None if entry and response and is_fault(entry["model"], response) else response


def with_history(store: Store | None, plain: Json, latest: list[Json]) -> list[Json]:
    """Adds the identities before the latest ones, so that going back to earlier weights finds their replies."""
    history = _HISTORIES.get(store, digest(plain)) or []
    found = latest + [identity for identity in history if identity not in latest]
    if len(found) > len(history):
        _HISTORIES.put(store, digest(plain), found)
    return found


def earlier_identity(
    plain: Json, entry: Json, serves: Json, earlier: list[Json], weights: Callable[[Json], Json]
) -> Json | None:
    """The identity under which the cache may have replies of these weights, or None if today's identity will do.

    `entry` is the model's in the server's listing. `weights` picks the fields that mean the weights from such an
    entry, and `serves` is what today's identity has of them.
    """
    for identity in earlier:
        if weights(identity.get("serves", {})) in (serves, weights(entry)):
            return identity
    # Release 0.1 did not find Ollama's NAME:latest among several models.
    if entry.get("id") == f"{plain['name']}:latest" and (bare := [one for one in earlier if "serves" not in one]):
        return bare[0]
    if any(weights(one.get("serves", {})) != one.get("serves", {}) for one in earlier):
        # That release has used this server, so it may have met these weights too.
        listed = {field: value for field, value in entry.items() if field not in _LEFT_OUT}
        return plain | {"serves": listed} if listed else plain
    return None


class _TemplateTraits(Protocol):
    """What a chat template does with a conversation, as `ChatForm` describes it."""

    @property
    def text_roles(self) -> tuple[str, ...]: ...
    @property
    def moves_frames(self) -> bool: ...
    @property
    def drops_system(self) -> bool: ...
    @property
    def thinks_by_default(self) -> bool: ...


class EarlierReplies(Backend):
    """Gives release 0.1's replies to the prompts that it got right, and loads the model only for the other calls."""

    def __init__(self, form: _TemplateTraits, context: Context, load: Callable[[], Backend]) -> None:
        self._form, self._store, self._load = form, context.store, load
        self._identity = {name: value for name, value in context.identity.items() if name not in CAREFUL_PROMPTS}
        self._model: Backend | None = None

    def complete(self, jobs: Sequence[Job]) -> Generator[list[Result], None, None]:
        earlier = {job.key: reply for job in jobs if (reply := self._reply(job.request))}
        if earlier:
            yield [(job, earlier[job.key]) for job in jobs if job.key in earlier]
        if others := [job for job in jobs if job.key not in earlier]:
            self._model = self._model or self._load()
            yield from self._model.complete(others)

    def close(self) -> None:
        if self._model:
            self._model.close()

    def _reply(self, request: Request) -> Response | None:
        # Such a model's reasoning was stored as its reply, and could not be turned off.
        if self._form.thinks_by_default or any(map(self._was_garbled, request.messages)):
            return None
        return stored_reply(self._store.get(call_key(self._identity, request.to_json())))

    def _was_garbled(self, message: Message) -> bool:
        form = self._form
        # A dropped system message opens the first question, and so stands ahead of its frames.
        moved = _has_text_before_a_frame(message) or (message.role == "system" and form.drops_system)
        return message.role in form.text_roles or (form.moves_frames and moved)


def _has_text_before_a_frame(message: Message) -> bool:
    is_text = [isinstance(part, str) for part in message.parts]
    return is_text != sorted(is_text) or any(isinstance(part, Video) and part.stamp for part in message.parts)
