"""Checking what a service sent back, and naming what went wrong in the terms that decide what happens next."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from egoqa.harness.core.chat import Response, Usage

NEED_LOGPROBS = "which --answer-by logprobs and the methods verify, pairwise and similar need"


class Kind(Enum):
    BUSY = auto()  # a server error: try again
    RATE = auto()  # a rate limit: all workers wait
    UNREACHABLE = auto()  # nothing was sent
    LOST = auto()  # sent, but no usable reply came, so it may have been billed
    TIMEOUT = auto()  # likewise, and slow to repeat
    NO_ANSWER = auto()  # the server says that all went well, but it failed
    CACHE_GONE = auto()  # the context cache has expired
    REFUSED = auto()  # this request will never be taken
    FATAL = auto()  # no request will be taken


class Fault(Exception):
    """Its message may hold a secret until it has been scrubbed."""

    def __init__(
        self,
        kind: Kind,
        message: str,
        *,
        status: int | None = None,
        delay: float | None = None,
        usage: Usage | None = None,
        bad_key: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.bad_key = bad_key
        self.delay = delay  # seconds that the server asked us to wait
        self.usage = usage if usage and usage.reported else None  # what the server says it billed

    @property
    def invalid(self) -> bool:
        """The server has found fault with the request's content or form."""
        return self.status == 400 and self.kind is not Kind.CACHE_GONE


_BAD_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)|invalid_api_key", re.I)
_NO_CREDIT = re.compile(r"credit.balance|spend_limit|billing_hard_limit|credits are depleted|API usage limits", re.I)
_DAILY = re.compile(r"Per_?Day|per day", re.I)
_NO_QUOTA = re.compile(r"limit[:=] ?0\b(?!\.)")
_CACHE_GONE = re.compile(r"cached? ?content.*(not found|expired)|is expired", re.I)
_TOO_LARGE = re.compile(
    r"context (length|window|size)|too (large|long|many)|exceeds the|maximum.*tokens|At most \d", re.I
)
_LONGEST_DELAY = 900.0


def http_fault(status: int, body: Any, headers: Mapping[str, str] | None = None, compatible: bool = False) -> Fault:
    """Reads every vendor's errors alike, since proxies pass on any of them.

    A `compatible` server has OpenAI's protocol and other models. Some of those send `insufficient_quota` for a limit
    a minute, and 403 for a single request.
    """
    whole = body if isinstance(body, str) else json.dumps(body, default=str)
    said = f"HTTP {status}: {error_text(body)}"

    def fault(kind: Kind, cause: str = "", delay: float | None = None) -> Fault:
        return Fault(kind, f"{cause} ({said})" if cause else said, status=status, delay=delay)

    delay = _delay(whole, headers or {})
    if status == 401 or (status in (400, 403) and _BAD_KEY.search(whole)):
        return Fault(Kind.FATAL, f"the key or credentials were refused ({said})", status=status, bad_key=True)
    if status in (400, 403, 404) and says_cache_gone(whole):
        return fault(Kind.CACHE_GONE)
    no_credit = _NO_CREDIT.search(whole) or ("insufficient_quota" in whole and not compatible)
    if status == 402 or (status < 500 and no_credit):
        return fault(Kind.FATAL, "the account has no credit left")
    if status == 429 and _NO_QUOTA.search(whole):
        return fault(Kind.FATAL, "the account has no quota for this model")
    if status == 429 and _DAILY.search(whole):
        return fault(Kind.FATAL, "the daily quota is used up")
    if delay is not None and delay > _LONGEST_DELAY:
        return fault(Kind.FATAL, f"the server asks for a pause of {delay / 60:.0f} minutes")
    if status == 429 and "Request too large" not in whole:
        return fault(Kind.RATE, delay=delay)
    if (status == 403 and not compatible) or (status == 400 and "FAILED_PRECONDITION" in whole):
        return fault(Kind.FATAL, "the account may not do this")
    if status in (404, 405, 410, 501):
        return fault(Kind.FATAL, "the server has no such model or path; the model may be misspelt or retired")
    if status == 504:
        return fault(Kind.TIMEOUT, delay=delay)
    if status in (408, 409, 499) or status >= 500:
        return fault(Kind.BUSY, delay=delay)
    if status == 413 or _TOO_LARGE.search(whole):
        return fault(Kind.REFUSED, "the request is too large; lower --max-frames, --support-frames or --max-pixels")
    return fault(Kind.REFUSED)


def transport_fault(error: BaseException) -> Fault:
    """For an exception of httpx2, which all the SDKs use."""
    name = type(error).__name__
    if name in ("ConnectError", "ConnectTimeout", "ProxyError"):
        return Fault(Kind.UNREACHABLE, f"cannot connect to the server: {error}")
    if "Timeout" in name:
        return Fault(Kind.TIMEOUT, "no reply in time; --timeout sets the wait")
    return Fault(Kind.LOST, f"the connection broke: {name}: {error}")


def malformed(detail: object, usage: Usage | None = None) -> Fault:
    if isinstance(detail, Exception):  # further lines quote the reply cut short, where a key would not be recognised
        detail = str(detail).partition("\n")[0]
    kind = Kind.NO_ANSWER if usage and usage.reported else Kind.LOST
    return Fault(kind, f"the server's reply is malformed: {detail}", usage=usage)


def answered(response: Response) -> Response:
    """Raises a Fault for a reply in which the model did nothing. One that it ended at once has an output token."""
    usage = response.usage
    if response.finish == "blocked" or response.values is not None or response.text.strip():
        return response
    if usage.output or usage.thinking or (response.finish == "length" and not usage.reported):
        return replace(response, said_nothing=True) if response.finish == "stop" else response
    raise Fault(Kind.NO_ANSWER, "the server sent no text, and counted no output tokens", usage=usage)


def gave_up(reason: object, usage: Usage) -> Fault:
    return Fault(Kind.NO_ANSWER, f"the server gave up on the reply ({reason})", usage=usage)


def says_cache_gone(text: str) -> bool:
    return bool(_CACHE_GONE.search(text))


def named(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise malformed("a name or state is missing")
    return name


def count(value: object) -> int:
    """A token count from a reply, where an omitted one is zero."""
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e12:
        raise malformed(f"{value!r} is not a token count")
    return int(value)


def error_text(body: Any) -> str:
    if isinstance(body, list) and body:
        return error_text(body[0])
    if isinstance(body, dict):
        return next((error_text(body[name]) for name in ("error", "message", "detail") if body.get(name)), str(body))
    return str(body)


def _delay(body: str, headers: Mapping[str, str]) -> float | None:
    if found := re.search(r'"retryDelay": ?"(\d+(\.\d+)?)s"', body):
        return float(found[1])
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (value := headers.get(name)) is None:
            continue
        try:
            seconds = float(value) * unit
        except ValueError:
            try:
                seconds = parsedate_to_datetime(value).timestamp() - time.time()
            except ValueError:
                continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None


def letter_values(top: Iterable[tuple[str, float]], choices: Sequence[str], usage: Usage) -> dict[str, float]:
    """The log-probability of each choice that is among the likeliest first tokens.

    A choice counts with or without a space before it, and a word in its likeliest case.
    """
    tokens = dict(top)
    if not tokens:
        raise Fault(Kind.FATAL, f"the server returned no log-probabilities, {NEED_LOGPROBS}", usage=usage)
    values: dict[str, float] = {}
    for choice in choices:
        for spelling in {choice, choice.lower(), choice.upper()} if len(choice) > 1 else {choice}:
            found = [value for token, value in tokens.items() if token.strip() == spelling and math.isfinite(value)]
            if found:
                total = max(found) + math.log(sum(math.exp(value - max(found)) for value in found))
                values[choice] = max(total, values.get(choice, -math.inf))
    return values
