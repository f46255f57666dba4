"""Requests as turns of text and frames. A frame that several calls show is encoded once, and uploaded once."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from egoqa.cache.frames import FrameStore
from egoqa.harness.core.chat import Image, Role, Video
from egoqa.harness.media.images import encode_image, encode_picture, resized
from egoqa.harness.models.base import Job
from egoqa.harness.models.hosted.provider import Hosted
from egoqa.harness.models.hosted.request_size import FrameRules
from egoqa.harness.models.hosted.sharing import Position, Share

JPEG = "image/jpeg"
NO_TEXT = "(no reply)"  # the services refuse an empty turn, which a blocked or cut-off reply leaves in a dialogue
UPLOAD_SECONDS = 48 * 3600  # after which the service deletes an uploaded frame
_FRESH_SECONDS = 20 * 3600  # an older upload could be gone before a batch job reaches its row
_WORTH_UPLOADING = 64 << 10
_BYTES_KEPT = 128 << 20


@dataclass(frozen=True)
class Uploaded:
    """A frame that the service holds."""

    name: str


Piece = str | bytes | Uploaded
"""Text, or a frame as a JPEG."""


@dataclass
class EncodedMessage:
    role: Role
    pieces: list[Piece] = field(default_factory=list)
    marks: set[int] = field(default_factory=set)  # the pieces with which a prefix to be cached ends


class Encoder:
    def __init__(self, provider: Hosted, upload: Callable[[bytes], str | None], store: FrameStore) -> None:
        """`upload` gives a frame's name at the service, or None if it has to go in the request."""
        self._provider, self._upload, self._store = provider, upload, store
        self._kept: OrderedDict[tuple[Image | Video, str | None], tuple[list[Piece], float]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()
        self._encoding = [threading.Lock() for _ in range(256)]  # calls that want the same frame wait for one

    def turns(
        self, job: Job, share: Share, start: Position = (0, 0), end: Position | None = None
    ) -> list[EncodedMessage]:
        """The request from `start` up to `end`."""
        request, facts = job.request, self._provider.facts
        too_heavy = bool(facts.request_bytes and self._provider.size(request).bytes > facts.request_bytes)
        marked = {cut.end for cut in share.cuts}
        turns = []
        for number, message in enumerate(request.messages):
            turn = EncodedMessage(message.role)
            wanted = [n for n in range(len(message.parts) or 1) if start <= (number, n) < (end or (number + 1, 0))]
            for index in wanted if message.parts else ():
                if isinstance(part := message.parts[index], str):
                    # A cut-off reply can end in half a surrogate pair.
                    turn.pieces += [part.encode(errors="replace").decode()] if part else []
                    continue
                # What goes into a context cache is sent only once.
                again = share.continued or (end is None and (number, index) < share.reused)
                least = 0 if too_heavy else _WORTH_UPLOADING if again else None
                keep = again or share.followed
                turn.pieces += self._frames(part, request.decoding.media_resolution, keep, least)
                if (number, index + 1) in marked:
                    turn.marks.add(len(turn.pieces) - 1)
            if all(isinstance(piece, str) and not piece.strip() for piece in turn.pieces):
                turn.pieces = [NO_TEXT]
            if (number + 1, 0) in marked:
                turn.marks.add(len(turn.pieces) - 1)
            turns += [turn] if wanted else []
        return turns

    def _frames(self, part: Image | Video, resolution: str | None, keep: bool, upload_from: int | None) -> list[Piece]:
        key = (part, resolution)
        with self._encoding[hash(key) % len(self._encoding)]:
            pieces, since = self._recall(key) or (None, time.time())
            keep = keep or pieces is not None
            if pieces is None:
                pieces = list(_encoded(part, FrameRules(self._provider.facts, resolution), self._store))
            if upload_from is not None and self._provider.facts.uploads:
                pieces = [self._uploaded(piece, upload_from) for piece in pieces]
            if keep or any(isinstance(piece, Uploaded) for piece in pieces):
                self._keep(key, pieces, since)
            return pieces

    def _uploaded(self, piece: Piece, least: int) -> Piece:
        name = self._upload(piece) if isinstance(piece, bytes) and len(piece) >= least else None
        return Uploaded(name) if name else piece

    def _recall(self, key: tuple[Image | Video, str | None]) -> tuple[list[Piece], float] | None:
        with self._lock:
            found = self._kept.get(key)
        return found if found and time.time() - found[1] < _FRESH_SECONDS else None

    def _keep(self, key: tuple[Image | Video, str | None], pieces: list[Piece], since: float) -> None:
        with self._lock:
            self._bytes += _weight(pieces) - _weight(self._kept.pop(key, ([], 0.0))[0])
            self._kept[key] = pieces, since
            while self._bytes > _BYTES_KEPT:
                self._bytes -= _weight(self._kept.popitem(last=False)[1][0])


def _weight(pieces: list[Piece]) -> int:
    return sum(len(piece) for piece in pieces if isinstance(piece, bytes))


def _encoded(part: Image | Video, rules: FrameRules, store: FrameStore) -> Iterator[Piece]:
    if isinstance(part, Image):
        yield encode_image(part, rules.kept, rules.most_bytes)
        return
    from egoqa.harness.media.video import as_images

    size = rules.kept(part.frame_size)
    for item in as_images(part, store):
        yield item if isinstance(item, str) else encode_picture(resized(item, size), rules.most_bytes(size))
