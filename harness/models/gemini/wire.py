"""The google-genai SDK's side of a call: its client, requests in its types, replies from JSON, and errors as Faults."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import httpx2
from google import genai
from google.auth.exceptions import GoogleAuthError, TransportError
from google.genai import errors, types
from google.genai.client import DebugConfig

from egoqa.cache.keys import Json
from egoqa.errors import Stopped
from egoqa.harness.core.chat import Decoding, Response, Usage
from egoqa.harness.models.base import Job
from egoqa.harness.models.gemini.provider import Gemini, Vertex
from egoqa.harness.models.hosted.content import JPEG, EncodedMessage, Encoder, Piece, Uploaded
from egoqa.harness.models.hosted.faults import (
    Fault,
    Kind,
    answered,
    count,
    error_text,
    gave_up,
    http_fault,
    letter_values,
    malformed,
    transport_fault,
)
from egoqa.harness.models.hosted.provider import Hosted
from egoqa.harness.models.hosted.secrets import key_from
from egoqa.harness.models.hosted.sharing import Share

_NO_KEY = "none"  # the SDK insists on one, and without one it would search for cloud credentials
_LEAST_DEADLINE = 10  # seconds. The service refuses a request with a shorter one
_Contents = tuple[types.Content | None, list[types.Content]]
"""The system instruction and the turns."""

_THINKING_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 4096, "high": 24576}
_LEAST_BUDGET = 128
# The service has judged the content. Any other finish reason that is not a normal end is a fault of its own.
_BLOCKS = re.compile(
    r"(IMAGE_)?(SAFETY|PROHIBITED_CONTENT|RECITATION|OTHER)|BLOCKLIST|SPII|LANGUAGE|ESCALATION|MODEL_ARMOR"
)


def connect(provider: Gemini) -> tuple[genai.Client, str | None]:
    """The client, with its retries off and its environment pinned, and the secret that it was given."""
    endpoint, spec = provider.endpoint, provider.spec
    address = provider.root
    access: dict[str, Any]
    if isinstance(provider, Vertex):
        access, secret = _vertex_access(provider)
        address = address if provider.custom else _vertex_address(access.get("location", "global"))
    else:
        secret = provider.key()
        access = {"vertexai": False, "api_key": secret or _NO_KEY}
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=spec.concurrency)
    options = types.HttpOptions(
        base_url=address,
        api_version="v1beta1" if access["vertexai"] else "v1beta",  # v1, the default, has no context caches
        headers=endpoint.headers,
        timeout=_milliseconds(max(spec.timeout, _LEAST_DEADLINE)),
        retry_options=types.HttpRetryOptions(attempts=1),
        client_args={"limits": limits} | ({"params": endpoint.query} if endpoint.query else {}),
    )
    return genai.Client(**access, http_options=options, debug_config=DebugConfig(client_mode=None)), secret


def _vertex_access(provider: Vertex) -> tuple[dict[str, Any], str | None]:
    project = os.environ.get("GOOGLE_CLOUD_PROJECT")
    place = {"project": project, "location": os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"} if project else {}
    access: dict[str, Any] = {"vertexai": True} | place
    own_key = provider.spec.api_key_env
    if project and provider.gets_vendor_key and not own_key and (token := key_from("CLOUDSDK_AUTH_ACCESS_TOKEN")):
        from google.oauth2.credentials import Credentials

        return access | {"credentials": Credentials(token)}, token
    # Default credentials open the whole cloud project, so they go to Google's own hosts only.
    if project and provider.at_vendor and not own_key:
        return access, None
    key = provider.key() if own_key else key_from(*provider.key_names())
    if not key and provider.at_vendor:
        raise Stopped(
            f"{provider.spec} needs GOOGLE_CLOUD_PROJECT and `gcloud auth application-default login`, "
            "or an express-mode key in GOOGLE_API_KEY"
        )
    return access | {"api_key": key or _NO_KEY}, key


def _vertex_address(location: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]+", location):
        raise Stopped(f"GOOGLE_CLOUD_LOCATION must be a location such as global or us-central1, not {location!r}")
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return Vertex.official if location == "global" else f"https://{location}-aiplatform.googleapis.com"


def _milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))


def within(seconds: float) -> types.HttpOptions:
    deadline = {"X-Server-Timeout": str(max(math.ceil(seconds), _LEAST_DEADLINE))}
    return types.HttpOptions(timeout=_milliseconds(seconds), headers=deadline)


@contextmanager
def faults() -> Iterator[None]:
    try:
        yield
    except errors.APIError as error:
        status = getattr(error.response, "status_code", error.code)
        raise http_fault(status, error.details, getattr(error.response, "headers", None)) from None
    except httpx2.HTTPError as error:
        raise transport_fault(error) from None
    except TransportError as error:
        raise Fault(Kind.UNREACHABLE, f"cannot reach Google's sign-in service: {error}") from None
    except GoogleAuthError as error:
        raise Fault(
            Kind.FATAL, f"no usable credentials; run `gcloud auth application-default login` ({error})"
        ) from None
    except OSError as error:  # with client certificates the SDK sends through requests, whose errors are these
        raise transport_fault(error) from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise malformed(error) from None


def prompt(encoder: Encoder, job: Job, share: Share, cached: bool) -> _Contents:
    """What follows the context cache, or without one the whole request."""
    return _contents(encoder.turns(job, share, start=share.context.end if cached and share.context else (0, 0)))


def prefix(encoder: Encoder, job: Job, share: Share) -> _Contents:
    """A cache is counted as it is made, so a later request's resolution cannot reach its frames."""
    assert share.context
    return _contents(encoder.turns(job, share, end=share.context.end), job.request.decoding.media_resolution)


def generation(provider: Hosted, decoding: Decoding) -> Json:
    name, limit = provider.spec.name, provider.output_limit(decoding)
    temperature = decoding.temperature if provider.sends_temperature(decoding) else None
    config: Json = {"maxOutputTokens": limit, "temperature": temperature, "seed": decoding.seed}
    if decoding.thinking and provider.facts.thinking_budget:
        budget = min(_THINKING_BUDGETS[decoding.thinking], max(limit // 2, _LEAST_BUDGET))
        config["thinkingConfig"] = {"thinkingBudget": budget}
    elif decoding.thinking:
        config["thinkingConfig"] = {"thinkingLevel": decoding.thinking.upper()}
    if decoding.media_resolution:
        config["mediaResolution"] = f"MEDIA_RESOLUTION_{decoding.media_resolution.upper()}"
    if "-image" in name:  # a picture in the reply would be billed at twenty times the rate
        config["responseModalities"] = ["TEXT"]
    if decoding.choices:
        config |= {"responseLogprobs": True, "logprobs": provider.facts.top_logprobs}
    return {setting: value for setting, value in config.items() if value is not None}


def as_json(value: Any) -> Json:
    return dict(value.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False))


def read(reply: Any, decoding: Decoding) -> Response:
    """Raises a Fault for anything but an answer or a block."""
    usage = None
    try:
        usage = _usage(counts := reply.get("usageMetadata") or {})
        response = answered(_generated(reply, usage, decoding))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise malformed(error_text(reply or "it has no candidate"), usage) from None
    return replace(response, batch=counts.get("serviceTier") == "flex")


def _generated(reply: Json, usage: Usage, decoding: Decoding) -> Response:
    version = reply.get("modelVersion")
    if block := (reply.get("promptFeedback") or {}).get("blockReason"):
        return Response("", usage, "blocked", version=version, reason=str(block))
    if not reply.get("candidates") and usage.reported:
        raise gave_up("it has no candidate", usage)
    candidate = reply["candidates"][0]
    parts = (candidate.get("content") or {}).get("parts") or ()
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    ended = candidate.get("finishReason") or ("STOP" if text else "no finish reason")
    if _BLOCKS.fullmatch(ended):
        return Response(text, usage, "blocked", version=version, reason=ended)
    if ended == "PUP_LIMITED_DISABLED":
        raise Fault(Kind.FATAL, f"Google has limited or disabled the account ({ended})", usage=usage)
    if ended not in ("STOP", "MAX_TOKENS", "CONTINUATION") or (ended == "STOP" and not (text or usage.output)):
        raise gave_up(ended if ended != "STOP" else "it has no text", usage)
    if decoding.choices and text:
        first = ((candidate.get("logprobsResult") or {}).get("topCandidates") or [{}])[0]
        top = [(item.get("token", ""), float(item.get("logProbability", 0))) for item in first.get("candidates", ())]
        return Response(text, usage, version=version, values=letter_values(top, decoding.choices, usage))
    return Response(text, usage, "stop" if ended == "STOP" else "length", version=version)


def _usage(usage: Json) -> Usage:
    prompt, cached, output, thinking, total = (
        count(usage.get(f"{name}TokenCount")) for name in ("prompt", "cachedContent", "candidates", "thoughts", "total")
    )
    if not prompt:
        return Usage(reported=False)
    if thinking and total == prompt + output and output >= thinking:  # the candidates' count has the thoughts in it
        output -= thinking
    return Usage(prompt, min(cached, prompt), output, thinking)


def _contents(turns: list[EncodedMessage], resolution: str | None = None) -> _Contents:
    system, contents = [], []
    for turn in turns:
        parts = [_part(piece, resolution) for piece in turn.pieces]
        if turn.role == "system":
            system += parts
        else:
            contents.append(types.Content(role="model" if turn.role == "assistant" else "user", parts=parts))
    return types.Content(parts=system) if system else None, contents


def _part(piece: Piece, resolution: str | None) -> types.Part:
    if isinstance(piece, str):
        return types.Part(text=piece)
    level = f"MEDIA_RESOLUTION_{resolution.upper()}" if resolution else None
    if isinstance(piece, Uploaded):
        return types.Part.from_uri(file_uri=piece.name, mime_type=JPEG, media_resolution=level)
    return types.Part.from_bytes(data=piece, mime_type=JPEG, media_resolution=level)
