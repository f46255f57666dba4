"""How a value is kept under its name: as canonical JSON behind a checksum."""

import hashlib
import json
from typing import NamedTuple

from egoqa.cache.keys import Json, canonical

CALL = "call:"

_BEFORE_VALUE = len('{"seal":"","value":') + 32


class Entry(NamedTuple):
    """A name and its value's canonical JSON. Most work on a whole cache needs no more than this text."""

    name: str
    text: str

    @classmethod
    def of(cls, name: str, value: Json) -> "Entry":
        return cls(name, canonical(value))

    @classmethod
    def unpacked(cls, name: object, packed: object) -> "Entry | None":
        """The entry in a row of the database, or None if the row is damaged."""
        if not (isinstance(name, str) and isinstance(packed, str)):
            return None
        entry = cls(name, packed[_BEFORE_VALUE:-1])
        return entry if entry.packed == packed else None

    @property
    def value(self) -> Json:
        return dict(json.loads(self.text))

    @property
    def seal(self) -> str:
        """A checksum that ties the value to its name, so that damage or a swap is noticed."""
        return hashlib.sha256(f"[{canonical(self.name)},{self.text}]".encode()).hexdigest()[:32]

    @property
    def packed(self) -> str:
        return f'{{"seal":"{self.seal}","value":{self.text}}}'
