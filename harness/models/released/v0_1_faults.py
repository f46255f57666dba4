"""Release 0.1 stored some faults of servers as if they were replies. Such a call is asked again."""

from msgspec import convert

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Response

_SAID_NOTHING_IN_0_2 = "EMPTY"  # that release put this into `reason`
_PROVIDERS = ("openai/", "gemini/", "vertex/")
_FAULTS_AS_BLOCKS = frozenset(
    {"NO_CANDIDATE", "MALFORMED_RESPONSE", "MISSING_THOUGHT_SIGNATURE", "PUP_LIMITED_DISABLED", "NO_IMAGE"}
    | {"FINISH_REASON_UNSPECIFIED", "MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"}
)


def is_fault(model: str, response: Response) -> bool:
    if not model.startswith(_PROVIDERS):
        return False
    if response.finish == "blocked":
        return response.reason in _FAULTS_AS_BLOCKS
    if response.values is not None or response.text.strip():
        return False
    if response.finish == "length":
        return response.usage.reported and not (response.usage.output or response.usage.thinking)
    # Unless it is marked as really empty, the answer may have been in a field that was not read.
    return not (response.said_nothing or response.reason == _SAID_NOTHING_IN_0_2)


def holds_fault(entry: Json) -> bool:
    """For a call as the cache holds it."""
    return stored_reply(entry) is None


def stored_reply(entry: Json | None) -> Response | None:
    """The reply in a cache's entry. None if there is no entry, or if it holds a fault."""
    response = convert(entry["response"], Response) if entry else None
    return None if entry and response and is_fault(entry["model"], response) else response
