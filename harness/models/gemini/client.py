"""The google-genai SDK, with its retries off, its environment pinned and its errors as Faults."""

import math
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx2
from google import genai
from google.auth.exceptions import GoogleAuthError, TransportError
from google.genai import errors, types
from google.genai.client import DebugConfig

from egoqa.errors import Stopped
from egoqa.harness.models.gemini.provider import Gemini, Vertex
from egoqa.harness.models.hosted.faults import Fault, Kind, http_fault, malformed, transport_fault
from egoqa.harness.models.hosted.secrets import key_from

_NO_KEY = "none"  # the SDK insists on one, and without one it would search for cloud credentials
_LEAST_DEADLINE = 10  # seconds. The service refuses a request with a shorter one

# A finish reason that is newer than the SDK is recorded with the response.
warnings.filterwarnings("ignore", message=r".* is not a valid (FinishReason|BlockedReason)")


def connect(provider: Gemini) -> tuple[genai.Client, str | None]:
    """The client, and the secret that it was given."""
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
