"""The prefixes at which a request may be cut: after each message's frames, and after the messages that it shares."""

from dataclasses import dataclass, field
from hashlib import sha256

from egoqa.harness.core.chat import Message, Request
from egoqa.harness.models.hosted.request_size import RequestSize, RequestSizer

Position = tuple[int, int]
"""The number of a message, and of a part in it."""


@dataclass(frozen=True)
class Cut:
    """A request's start. Two are equal if a service gets the same content for them."""

    name: str
    end: Position = field(compare=False)  # of the first part that is not in it
    size: RequestSize = field(compare=False)
    after_frames: bool = field(compare=False)
    after_model: bool = field(compare=False)  # its last turn, the system's aside, is the model's


class Cutter:
    def __init__(self, sizer: RequestSizer, ends_with_user: bool) -> None:
        """Some services take no prefix that ends on a turn of the model."""
        self._sizer, self._ends_with_user = sizer, ends_with_user
        self._heads: dict[str, Message | None] = {}

    def cuts(self, request: Request) -> list[Cut]:
        """From the shortest to the longest. None takes the whole request."""
        messages, decoding = request.messages, request.decoding
        shared = min(request.shared, len(messages) - 1)
        while self._ends_with_user and shared > 0 and messages[shared - 1].role == "assistant":
            shared -= 1
        # The services keep a prefix apart for each of these settings.
        name, size, cuts = f"{decoding.media_resolution} {decoding.thinking}", RequestSize(), []
        after_model = False
        for number, message in enumerate(messages):
            after_model = after_model if message.role == "system" else message.role == "assistant"
            head = self._head(message)
            if head and head is not message:
                head_size = size + self._sizer.weigh([head], decoding)
                cuts.append(Cut(_joined(name, head), (number, len(head.parts)), head_size, True, after_model))
            name, size = _joined(name, message), size + self._sizer.weigh([message], decoding)
            if number + 1 == shared or (head is message and number + 1 < len(messages)):
                cuts.append(Cut(name, (number + 1, 0), size, head is message, after_model))
        return cuts

    def _head(self, message: Message) -> Message | None:
        """The message up to its last frame, or all of it if no text follows. None if it has no frames."""
        if message.digest not in self._heads:
            end = max((n + 1 for n, part in enumerate(message.parts) if not isinstance(part, str)), default=0)
            self._heads[message.digest] = Message(message.role, message.parts[:end]) if end else None
        head = self._heads[message.digest]
        return message if head and not Message(message.role, message.parts[len(head.parts) :]).text.strip() else head


def _joined(name: str, message: Message) -> str:
    return sha256(f"{name} {message.digest}".encode()).hexdigest()
