"""What a server says about itself. This runs before every cached run too, so it does without the SDKs."""

import http.client
import json
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from egoqa.cache.keys import Json
from egoqa.harness.models.hosted.secrets import Endpoint

_TIMEOUT = 10.0
_MOST_BYTES = 16 << 20


class NoListing(Exception):
    """The server may have something to say, and did not say it now."""

    def __init__(self, cause: str, status: int | None = None, reached: bool = True) -> None:
        super().__init__(cause)
        self.status, self.reached = status, reached


def fetch(
    url: str, endpoint: Endpoint, headers: Mapping[str, str], body: bytes | None = None, timeout: float = _TIMEOUT
) -> bytes:
    """Empty where the server has no such page, or refuses the body."""
    request = urllib.request.Request(f"{url}?{urlencode(endpoint.query)}".rstrip("?"), body)
    for name, value in {**headers, **endpoint.headers}.items():
        request.add_unredirected_header(name, value)
    try:
        with urllib.request.urlopen(request, timeout=timeout) as reply:
            return bytes(reply.read(_MOST_BYTES))
    except urllib.error.HTTPError as error:
        error.close()
        if error.code in (400, 404, 405, 422, 501):
            return b""
        raise NoListing(f"HTTP {error.code}", error.code) from None
    except urllib.error.URLError:
        raise NoListing("no connection", reached=False) from None
    except (OSError, http.client.HTTPException):
        raise NoListing("no reply") from None


def parsed(body: bytes) -> Any:
    try:
        return json.loads(body, parse_constant=str)
    except (ValueError, RecursionError):
        return None


def entries(listing: Any) -> list[Json]:
    """From OpenAI's, Anthropic's or Google's form of the list."""
    rows = listing.get("data", listing.get("models")) if isinstance(listing, dict) else listing
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []


def entry_named(rows: list[Json], name: str) -> Json | None:
    """Ollama adds `:latest` to a name, and Google puts `models/` before it."""
    spellings = (name, f"{name}:latest", f"models/{name}")
    return next((row for spelling in spellings for row in rows if row.get("id", row.get("name")) == spelling), None)
