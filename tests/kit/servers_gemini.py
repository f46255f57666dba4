"""A stand-in for the Gemini Developer API and Vertex: generation, context caches, files and batches."""

import json
import re
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, ClassVar

from kit.servers_base import Call, Json, Reply, Server, error, hashed_letter

_API = r"/(v1|v1beta|v1beta1)/(?:projects/[^/]+/locations/[^/]+/)?"
_IMAGE_TOKENS = {"MEDIA_RESOLUTION_LOW": 280, "MEDIA_RESOLUTION_MEDIUM": 560}
_NO_CACHE = "CachedContent not found (or permission denied)"


def final_answer(body: Json) -> str:
    return f"Final Answer: {hashed_letter([body.get('systemInstruction'), body['contents']])}"


def parts(body: Json) -> list[Json]:
    turns = [body.get("systemInstruction") or {"parts": []}, *body["contents"]]
    return [part for turn in turns for part in turn["parts"]]


def camel(value: Any) -> Any:
    """The service takes either case, and the SDK mixes them."""
    if isinstance(value, dict):
        return {re.sub(r"_(.)", lambda found: found[1].upper(), name): camel(item) for name, item in value.items()}
    return list(map(camel, value)) if isinstance(value, list) else value


class GeminiServer(Server):
    """`reply` and `bodies` see a request with its context cache's content put back in front."""

    routes: ClassVar = {
        f"POST {_API}(?:publishers/google/)?models/([^/]+):generateContent": "chat",
        f"POST {_API}cachedContents": "create_cache",
        f"PATCH {_API}(cachedContents/[^/]+)": "update_cache",
        f"DELETE {_API}(cachedContents/[^/]+)": "delete_cache",
        "GET /v1beta/models": "list_models",
        "POST /upload/v1beta/files": "start_upload",
        "POST /uploading/([^/]+)": "upload",
        "GET /v1beta/files/([^/]+):download": "download",
        "DELETE /v1beta/files/([^/]+)": "delete_file",
        "POST /v1beta/models/([^/]+):batchGenerateContent": "create_batch",
        "GET /v1beta/batches": "list_batches",
        "GET /v1beta/(batches/[^/]+)": "get_batch",
    }

    def __init__(
        self, reply: Callable[[Json], str] = final_answer, *, keep_bodies: bool = True, key: str | None = None
    ) -> None:
        super().__init__(reply, keep_bodies, key)
        self.url = self.root
        self.version: str | None = None
        self.models = ["judge", "gemini-3.8-flash"]
        self.scale = 1  # multiplies the count of every image
        self.thoughts = 50  # tokens that the model thinks, unless the limit cuts it off
        self.minimum = 4096
        self.takes_model_turn_first = True  # behind a cache. Whether the service does is not known
        self.longest_ttl = 86400.0
        self.caches: dict[str, Json] = {}  # those not deleted
        self.made: list[Json] = []
        self.billed: list[Json] = []  # each answer's usageMetadata

    def expire_caches(self) -> None:
        for cache in list(self.caches.values()):
            cache["expires"] = 0.0

    def tokens(self, body: Json) -> int:
        usual = body.get("generationConfig", {}).get("mediaResolution")
        levels = [part.get("mediaResolution", {}).get("level", usual) for part in parts(body) if "text" not in part]
        text = sum(len(part.get("text", "")) // 4 for part in parts(body))
        return text + self.scale * sum(_IMAGE_TOKENS.get(level, 1120) for level in levels)

    def refuse(self, call: Call) -> Reply | None:
        given = call.headers.get("x-goog-api-key") or call.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.key and given != self.key and not call.path.startswith("/uploading/"):
            return error(400, f"API key not valid: {given}", details=[{"reason": "API_KEY_INVALID"}])
        if int(call.headers.get("X-Server-Timeout", 10)) < 10:
            return error(400, "Manually set deadline is too short. Minimum allowed deadline is 10s.")
        return None

    def too_large(self, call: Call) -> Reply | None:
        return error(400, "Request payload size exceeds the limit") if len(call.data) > 100_000_000 else None

    def list_models(self, call: Call) -> Reply:
        return Reply({"models": [{"name": f"models/{name}"} for name in self.models]})

    def _missing_file(self, body: Json) -> bool:
        names = [part["fileData"]["fileUri"].rpartition("/")[2] for part in parts(body) if "fileData" in part]
        return not all(self.files.get(name, b"").startswith(b"\xff\xd8") for name in names)

    def chat(self, body: Json, version: str, model: str) -> Reply:
        body, cached = camel(body), 0
        if problem := _problem(body, model, vertex=version == "v1beta1"):
            return error(400, problem)
        if self._missing_file(body):
            return error(403, "You do not have permission to access the File, or it may not exist")
        prompt = self.tokens(body)
        if name := body.get("cachedContent"):
            if version == "v1":
                return error(400, 'Unknown name "cachedContent"')
            if "systemInstruction" in body:
                return error(400, "CachedContent can not be used with a request setting system_instruction")
            if (cache := self._live(name)) is None:
                return error(403, _NO_CACHE)
            if body["contents"][0]["role"] == "model" and not self.takes_model_turn_first:
                return error(400, "Please ensure that multiturn requests alternate between user and model.")
            contents = _joined(cache["body"]["contents"], body["contents"])
            body, cached = body | cache["body"] | {"contents": contents}, cache["tokens"]
        limit = body.get("generationConfig", {}).get("maxOutputTokens", 65536)
        usage = {"promptTokenCount": prompt + cached, "thoughtsTokenCount": min(self.thoughts, limit)}
        candidate: Json = {"finishReason": "MAX_TOKENS", "content": {"role": "model"}}
        if self.thoughts < limit:
            candidate = {"finishReason": "STOP", "content": {"role": "model", "parts": [{"text": self.reply(body)}]}}
            usage["candidatesTokenCount"] = 5
        usage |= {"totalTokenCount": sum(usage.values())} | ({"cachedContentTokenCount": cached} if cached else {})
        usage |= {"serviceTier": body["serviceTier"]} if "serviceTier" in body else {}
        self.answered(body, probe=limit == 1)
        self.billed.append(usage)
        return Reply({"candidates": [candidate], "usageMetadata": usage, "modelVersion": self.version or model})

    def create_cache(self, call: Call, version: str) -> Reply:
        body = camel(call.json())
        body.setdefault("contents", [])
        if version == "v1" or re.search("gemini-4|image", body["model"]):
            return error(404, f"{body['model']} is not supported for createCachedContent in API version {version}")
        if body["contents"] and body["contents"][-1]["role"] == "model":
            return error(400, "Requests ending with a model turn are not supported.")
        if (tokens := self.tokens(body)) < self.minimum:
            return error(400, f"Cached content is too small. total_token_count={tokens}")
        if len(call.data) > (10_000_000 if version == "v1beta1" else 100_000_000) or self._missing_file(body):
            return error(400, "inline cached content is too large, or a file is missing")
        name = f"cachedContents/{uuid.uuid4().hex[:8]}"
        content = {field: body[field] for field in ("contents", "systemInstruction") if field in body}
        self.caches[name] = {"body": content, "tokens": tokens, "ttl": body.get("ttl"), "expires": float("inf")}
        self.made.append({"tokens": tokens, "ttl": body.get("ttl")})
        return self.update_cache(call, version, name)

    def update_cache(self, call: Call, version: str, name: str) -> Reply:
        if (cache := self._live(name)) is None:
            return error(403, _NO_CACHE)
        now = time.time()
        cache["expires"] = now + min(float(call.json().get("ttl", "3600s").removesuffix("s")), self.longest_ttl)
        times = {"updateTime": _stamp(now), "expireTime": _stamp(cache["expires"])}
        full = call.path.split("/", 2)[2].partition("cachedContents")[0] + name
        return Reply({"name": full, "usageMetadata": {"totalTokenCount": cache["tokens"]}} | times)

    def delete_cache(self, call: Call, version: str, name: str) -> Reply:
        return Reply({}) if self.caches.pop(name, None) else error(403, _NO_CACHE)

    def start_upload(self, call: Call) -> Reply:
        name = uuid.uuid4().hex[:8]
        self.files[name] = b""
        return Reply({}, headers={"x-goog-upload-url": f"{self.root}/uploading/{name}"})

    def upload(self, call: Call, name: str) -> Reply:
        self.files[name] += call.data
        state = "final" if "finalize" in call.headers["X-Goog-Upload-Command"] else "active"
        return Reply(
            {"file": {"name": f"files/{name}", "uri": f"{self.root}/v1beta/files/{name}"}},
            headers={"x-goog-upload-status": state},
        )

    def download(self, call: Call, name: str) -> Reply:
        return Reply(self.files[name]) if name in self.files else error(404, "No such file")

    def delete_file(self, call: Call, name: str) -> Reply:
        self.files.pop(name, None)
        return Reply({})

    def create_batch(self, call: Call, model: str) -> Reply:
        body, name = camel(call.json())["batch"], f"batches/{uuid.uuid4().hex[:8]}"
        lines = self.files[body["inputConfig"]["fileName"].removeprefix("files/")].splitlines()
        about = {"displayName": body["displayName"], "state": "BATCH_STATE_RUNNING", "model": f"models/{model}"}
        rows = list(map(json.loads, lines))
        tokens = sum(self.tokens(camel(row["request"])) for row in rows)
        queued = sum(job["tokens"] for job in self.batches.values() if job["metadata"]["state"] == about["state"])
        if queued + tokens > self.queue_tokens:
            return error(429, "You exceeded your current quota, please check your plan and billing details.")
        self.batches[name] = {"name": name, "metadata": about, "rows": rows, "tokens": tokens}
        return Reply({"name": name, "metadata": about})

    def list_batches(self, call: Call) -> Reply:
        return Reply(
            {"operations": [{"name": name, "metadata": job["metadata"]} for name, job in self.batches.items()]}
        )

    def get_batch(self, call: Call, name: str) -> Reply:
        with self.lock:
            if (batch := self.batches.get(name)) is None:
                return error(404, "Requested entity was not found")
            about = batch["metadata"]
            if about["state"] == "BATCH_STATE_RUNNING" and not self.hold_batches:
                file, model = uuid.uuid4().hex[:8], about["model"].removeprefix("models/")
                self.files[file] = "\n".join(json.dumps(self._row(row, model)) for row in batch["rows"][::-1]).encode()
                about |= {"state": "BATCH_STATE_SUCCEEDED", "output": {"responsesFile": f"files/{file}"}}
            return Reply({"name": name, "metadata": about})

    def _row(self, row: Json, model: str) -> Json:
        reply = (
            error(500, "the row failed")
            if self.fail_row(row["request"])
            else self.chat(row["request"], "v1beta", model)
        )
        if reply.status == 200:
            return {"key": row["key"], "response": reply.body}
        # A row's error has a gRPC code, not an HTTP status.
        return {"key": row["key"], "error": reply.body["error"] | {"code": {400: 3, 403: 7}.get(reply.status, 13)}}

    def _live(self, name: str) -> Json | None:
        cache = self.caches.get("cachedContents/" + name.rpartition("/")[2])
        return cache if cache and cache["expires"] > time.time() else None


def _joined(cached: list[Json], rest: list[Json]) -> list[Json]:
    """A cache that ends in the middle of a user's turn is shown to `reply` as the one turn that it stands for."""
    if cached and cached[-1]["role"] == rest[0]["role"] == "user":
        return [*cached[:-1], {"parts": cached[-1]["parts"] + rest[0]["parts"], "role": "user"}, *rest[1:]]
    return cached + rest


def _problem(body: Json, model: str, vertex: bool) -> str | None:
    thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
    if not body.get("contents") or body["contents"][-1]["role"] != "user":
        return "the last turn must be the user's"
    if any(turn["role"] not in ("user", "model") or not turn["parts"] for turn in body["contents"]):
        return "each turn needs parts, and the role user or model"
    if any(not (part.get("text") or part.get("inlineData") or part.get("fileData")) for part in parts(body)):
        return "a part is empty"
    if "thinkingLevel" in thinking and ("thinkingBudget" in thinking or model.startswith("gemini-2")):
        return "thinking_level is not supported here"
    if re.match(r"gemini-(3\.1-pro|3\.8-flash|4)", model) and thinking.get("thinkingLevel", "").upper() == "MINIMAL":
        return "this model has no minimal thinking"
    if model.startswith("gemini-3") and body.get("generationConfig", {}).get("responseLogprobs"):
        return "Logprobs is not enabled for this model"
    if vertex and "-image" in model and sum("inlineData" in part for part in parts(body)) > 14:
        return "at most 14 images"
    return None


def _stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
