"""What the cache holds beside calls. Unlike a call, a note may be replaced."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

from msgspec import ValidationError, convert, to_builtins

from egoqa.cache.database import CacheError
from egoqa.cache.keys import Json
from egoqa.cache.store import Store

T = TypeVar("T")


class NoteKind(StrEnum):
    """The start of a note's name. Users' caches have these, so none may change."""

    # These tie replies to weights.
    IDENTITY = "identity:"  # what a model's name and options stood for
    IMPRINTS = "imprints:"  # what a server's weights answered to a few fixed prompts
    SERVED = "served:"  # every identity that a name has had at a server
    PRIVATE = "private:"  # the server whose weights a --revision names
    MARKS = "marks:"  # the questions that some weights were trained on
    # These are about money.
    TICKETS = "batches:"  # batch jobs that are paid for, and not yet collected
    QUEUE = "queue:batches:"  # how many tokens an account may have in batch jobs
    # These only save time.
    PRICE = "price:"
    CHAT_FORM = "chat-form:"
    FILE_DIGESTS = "digests:"
    CLIP_FACTS = "clip:"
    FRAME_TIMES = "frames:"
    IMAGE_SIZES = "sizes:"


@dataclass(frozen=True)
class Notes(Generic[T]):
    """The notes of one kind, by key. Without a store, or with a read-only one, nothing is written."""

    kind: NoteKind
    type: type[T]
    field: str | None = None  # a note is a JSON object, so any other value is stored as its only field

    def name(self, key: str) -> str:
        """A whole name, as a run folder has it for an identity, also serves as a key."""
        return self.kind + key.removeprefix(self.kind)

    def get(self, store: Store | None, key: str) -> T | None:
        if store is None or (note := store.note(self.name(key))) is None:
            return None
        try:
            return self.from_json(note)
        except ValidationError as error:
            raise CacheError(f"{store.database}: entry {self.name(key)} cannot be read ({error})") from None

    def put(self, store: Store | None, key: str, value: T | None) -> None:
        """None deletes the note."""
        self.put_all(store, {key: value})

    def put_all(self, store: Store | None, values: Mapping[str, T | None]) -> None:
        """In one commit."""
        if store and store.writable and values:
            store.set_notes({self.name(key): None if one is None else self.to_json(one) for key, one in values.items()})

    def to_json(self, value: T) -> Json:
        return dict(to_builtins({self.field: value} if self.field else value))

    def from_json(self, note: Json) -> T:
        return convert(note.get(self.field) if self.field else note, self.type)


@dataclass(frozen=True)
class KnownModel:
    identity: Json
    trained_on: list[str]


# These two travel with an export. Each other kind is declared by the one module that uses it.
IDENTITIES = Notes(NoteKind.IDENTITY, KnownModel)
IMPRINTS = Notes(NoteKind.IMPRINTS, list[list[dict[str, float]]], "imprints")
