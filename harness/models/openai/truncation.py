"""Noticing a server that drops part of a prompt that is too long for it, and answers as if nothing were missing."""

import threading
from collections.abc import Callable
from dataclasses import replace

from egoqa.harness.core.chat import Part, Request, Video, say
from egoqa.harness.models.hosted.faults import Fault, Kind
from egoqa.harness.models.hosted.request_size import RequestSize, first_frame

Count = Callable[[Request], int]
"""The server's count of a prompt's tokens, or 0 if it gives none."""

SMALLEST_CUT = 1024  # tokens. A prompt that was cut to fit a context fills more of it than this
_SEAM = 24  # tokens that cutting a prompt in two may add
_FILLER = "Hello."
_FRAME_CHARACTERS = 1000  # about as many tokens as a frame, for finding a prompt's middle
_OLLAMA_ADVICE = (
    "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH (a frame takes 768 tokens, and 1,024 or more with Qwen)"
)


class TruncationGuard:
    """Models differ thirtyfold in what a frame costs, so no count proves anything by itself. But a whole prompt has
    as many tokens as its two halves together, and one that has lost a part, wherever that was, has fewer.
    """

    def __init__(self, ollama: bool, notify: Callable[[str], None]) -> None:
        self._ollama, self._notify = ollama, notify
        self._lock = threading.Lock()
        self._whole = RequestSize()  # the most frames, and the most tokens, that are known to arrive
        self._template: int | None = None  # the count of a prompt with next to nothing in it

    def check(self, request: Request, size: RequestSize, counted: int, count: Count) -> None:
        """Raises a fatal Fault if the prompt was cut. Only a prompt that is larger than all before it takes calls."""
        # Ollama goes by a guess of its own, so it may cut a prompt that fills little of the context.
        if not counted or (max(counted, size.tokens) < SMALLEST_CUT and not self._ollama) or self._is_covered(size):
            return
        with self._lock:
            if self._is_covered(size):
                return
            if self._template is None:
                self._template = self._count_template(request, count)
            if (halves := sum(map(count, _halves(request))) - self._template) > counted + _SEAM:
                advice = _OLLAMA_ADVICE if self._ollama else "Give the server a larger context"
                raise Fault(
                    Kind.FATAL,
                    f"the server silently cuts prompts: it counts {counted:,} tokens for a prompt with {size.images} "
                    f"frames, and {halves:,} for its two halves. No reply to a cut prompt was stored. {advice}, "
                    "or lower --max-frames, --support-frames or --max-pixels. If it only gives each frame fewer "
                    "tokens when there are more, set refuses_long_prompts in $EGOQA_MODELS",
                )
            tokens, images = max(self._whole.tokens, size.tokens), max(self._whole.images, size.images)
            self._whole = RequestSize(tokens, images=images)

    def _is_covered(self, size: RequestSize) -> bool:
        return size.images <= self._whole.images and size.tokens <= self._whole.tokens

    def _count_template(self, request: Request, count: Count) -> int:
        """Some servers report a fixed number, or count only the text."""
        bare = count(Request((say("user", _FILLER),), request.decoding))
        if (
            any(request.media())
            and count(Request((say("user", first_frame(request), _FILLER),), request.decoding)) <= bare
        ):
            self._notify(
                "The server's token counts do not rise with the frames, so it may be ignoring them. "
                "`egoqa models NAME --check` finds out."
            )
        return bare


def _halves(request: Request) -> list[Request]:
    """Cut within a user's message, so that each half is a conversation that any template takes."""
    messages, places, total = request.messages, [], 0.0
    for number, message in enumerate(messages):
        for index, part in enumerate(message.parts):
            weight = len(part) / _FRAME_CHARACTERS if isinstance(part, str) else getattr(part, "frames", 1)
            places += [(total + weight / 2, number, index)] if message.role == "user" else []
            total += weight
    if not places:
        return []
    _, number, index = min(places, key=lambda place: abs(place[0] - total / 2))
    parts = messages[number].parts
    before, after = _split(parts[index])
    first = (*messages[:number], say("user", *parts[:index], before, _FILLER))
    second = (say("user", after, *parts[index + 1 :]), *messages[number + 1 :])
    return [Request(half, request.decoding) for half in (first, second)]


def _split(part: Part) -> tuple[Part, Part]:
    if isinstance(part, str):
        return part[: len(part) // 2] or _FILLER, part[len(part) // 2 :] or _FILLER
    if not isinstance(part, Video) or part.frames < 2:
        return part, _FILLER
    return _some(part, slice(part.frames // 2)), _some(part, slice(part.frames // 2, None))


def _some(video: Video, chosen: slice) -> Video:
    """These of its frames, which stay the same."""
    if video.times:
        return replace(video, frames=len(video.times[chosen]), times=video.times[chosen])
    indices = (video.indices or tuple(range(video.frames)))[chosen]
    return replace(video, frames=len(indices), indices=indices, among=video.among or video.frames)
