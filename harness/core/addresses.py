"""Server addresses in a form that is safe to store and show. The full form may hold a credential."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from egoqa.errors import EgoqaError

MALFORMED = "a server's address (--base-url, or the vendor's variable) must look like http://HOST:PORT/v1"
_LOOPBACK = ("127.0.0.1", "localhost", "::1", "0.0.0.0")


def without_address(model: str) -> str:
    """`provider/name@URL` as `provider/name`."""
    return model.partition("@http")[0]


def with_public_url(model: str) -> str:
    """`provider/name@URL` without the credentials of its URL."""
    name, at, url = model.partition("@http")
    return f"{name}@{public_url('http' + url)}" if at else name


def recorded_names(models: Sequence[str]) -> dict[str, str]:
    """What a run calls each of a method's models: its name, with its address only where two have that name."""
    names = [*map(without_address, {*map(with_public_url, models)})]
    return {m: with_public_url(m) if names.count(without_address(m)) > 1 else without_address(m) for m in models}


def without_passwords(text: str) -> str:
    """Any text, with the user, the password and any key in the query taken out of each URL in it."""
    text = re.sub(r"(?<=://)[^/\s\"]*@", "", text)
    return re.sub(r"(?i)([?&][\w-]*(?:key|token|secret|password|sig|signature|auth)=)[^&\s\"\\]+", r"\1", text)


def public_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        raise EgoqaError(MALFORMED) from None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}"


def is_loopback(address: str) -> bool:
    """Whether the server is on this machine."""
    return urlsplit(address).hostname in _LOOPBACK


def spellings(address: str) -> list[str]:
    """The addresses that mean this same server, the usual one first."""
    if not is_loopback(address):
        return [address]
    parts = urlsplit(address)
    port = f":{parts.port}" if parts.port else ""
    return [f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}{parts.path}" for host in _LOOPBACK]
