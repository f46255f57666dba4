"""Release 0.1 garbled some prompts of some local models. Its replies to their other prompts are reused."""

from collections.abc import Callable, Generator, Sequence
from typing import Protocol

from egoqa.cache.keys import call_key
from egoqa.harness.core.chat import Message, Request, Response, Video
from egoqa.harness.models.base import Backend, Context, Job, Result
from egoqa.harness.models.released.v0_1_faults import stored_reply

CAREFUL_PROMPTS = {"prompts": 2}
"""In the identity of a model whose template `needs_care`, to keep its replies apart from those to garbled prompts."""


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
    """Gives those whose prompt was right, and loads the model only for the other calls."""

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
