"""Content hashes: the keys of calls, and the checksum behind which a value is stored."""

import hashlib
import json
from typing import Any, NamedTuple

Json = dict[str, Any]

FORMAT = 1
"""Version of the keys, the stored values and the export. Raising it needs a migration."""

CALL = "call:"  # the start of a call's name in the store

_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode
_BEFORE_VALUE = len('{"seal":"","value":') + 32


def canonical(value: object) -> str:
    """The one JSON spelling of a value, in ASCII."""
    return _encode(value)


def digest(value: object) -> str:
    return hashlib.sha256(_encode(value).encode()).hexdigest()


def call_key(identity: Json, request: Json) -> str:
    return digest({"format": FORMAT, "model": identity, "request": request})


class CacheEntry(NamedTuple):
    """A name and its value's canonical JSON. Most work on a whole cache needs no more than this text."""

    name: str
    text: str

    @classmethod
    def of(cls, name: str, value: Json) -> "CacheEntry":
        return cls(name, canonical(value))

    @classmethod
    def unpacked(cls, name: object, packed: object) -> "CacheEntry | None":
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
