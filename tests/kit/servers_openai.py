"""A stand-in for OpenAI and compatible servers: models, chat completions, files and batches."""

import json
import random
import re
import time
import uuid
from collections.abc import Callable
from typing import Any, ClassVar

from kit.servers_base import Call, Json, PromptCache, Reply, Server, error, hashed_letter, uploaded_file

_WRITES_COST = r"gpt-(5\.[6-9]|[6-9])"


def final_answer(body: Json) -> str:
    return f"Final Answer: {hashed_letter([part.get('text') or part['image_url'] for part in parts(body)])}"


def parts(body: Json) -> list[Json]:
    contents = [message["content"] for message in body["messages"]]
    return [part for c in contents for part in ([{"type": "text", "text": c}] if isinstance(c, str) else c)]


class OpenAIServer(Server):
    routes: ClassVar = {
        "GET /v1/models": "list_models",
        "GET /(props)": "page",
        "POST (?:/openai)?/v1/chat/completions": "chat",
        "POST /v1/files": "upload",
        "GET /v1/files/([^/]+)/content": "download",
        "DELETE /v1/files/([^/]+)": "delete_file",
        "POST /v1/batches": "create_batch",
        "GET /v1/batches": "list_batches",
        "GET /v1/batches/([^/]+)": "get_batch",
    }

    def __init__(
        self, reply: Callable[[Json], str] = final_answer, *, keep_bodies: bool = True, key: str | None = None
    ) -> None:
        super().__init__(reply, keep_bodies, key)
        self.url = f"{self.root}/v1"
        # Names or whole entries; None for a server without /models. A judge shares a server only if that lists it.
        self.models: list[Any] | None = ["judge", "judge1", "judge2", "kind", "harsh", "reader", *"abcjklr"]
        self.pages: dict[str, Any] = {}  # llama.cpp's /props
        self.context: int | None = None  # like Ollama, drop the oldest parts until the rest fits this many tokens
        self.keeps_start = False  # like LM Studio, drop whole messages behind the first user's instead
        self.drift = 0.0  # about how far training has moved each log-probability
        self.noise = 0.0  # likewise for the other calls in a batch, anew for each call
        self.bills_fixed = False  # the calls with which egoqa checks the weights
        self._random = random.Random(0)
        self.cache = PromptCache()
        self.version: str | None = None  # the model that replies name, if not the one asked for
        self.image_tokens = 85
        self.usage: Callable[[Json], Json | None] = self.counted
        self.logprobs: Callable[[Json], dict[str, float] | None] | None = self.likely_tokens

    def tokens(self, part: Json) -> int:
        return len(part["text"]) // 4 + 1 if "text" in part else self.image_tokens

    def page(self, call: Call, name: str) -> Reply:
        return Reply(self.pages[name]) if name in self.pages else error(404, "Not Found")

    def counted(self, body: Json) -> Json:
        sizes = [sum(map(self.tokens, parts({"messages": [message]}))) for message in body["messages"]]
        start = 1 + (body["messages"][0]["role"] == "system")
        while self.keeps_start and self.context and sum(sizes) > self.context and len(sizes) > start + 1:
            del sizes[start]
        counts = sizes if self.keeps_start else list(map(self.tokens, parts(body)))
        while not self.keeps_start and self.context and sum(counts) > self.context and len(counts) > 2:
            del counts[body["messages"][0]["role"] == "system"]
        prompt = sum(counts)
        completion = min(5, body.get("max_tokens") or body.get("max_completion_tokens") or 5)
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}

    def likely_tokens(self, body: Json) -> dict[str, float]:
        """The last letter of the reply is the likeliest."""
        best = self.reply(body).strip()[-1:]
        return dict.fromkeys("ABCD", -3.0) | {best: -0.2, "The": -5.0}

    def refuse(self, call: Call) -> Reply | None:
        given = call.headers.get("Authorization", "")
        if self.key and given != f"Bearer {self.key}":
            return error(401, f"Incorrect API key provided: {given.removeprefix('Bearer ')}", code="invalid_api_key")
        return None

    def list_models(self, call: Call) -> Reply:
        if self.models is None:
            return error(404, "Not Found")
        entries = [{"id": model} if isinstance(model, str) else model for model in self.models]
        return Reply({"object": "list", "data": [{"object": "model", "created": time.time_ns()} | e for e in entries]})

    def chat(self, body: Json) -> Reply:
        if problem := _problem(body, self.last.path.startswith("/openai/")):
            return error(400, problem)
        details, commit = self._cached(body)
        choice: Json = {"index": 0, "finish_reason": "stop", "logprobs": None}
        if body.get("logprobs") and self.logprobs and (likely := self.logprobs(body)):
            top = [{"token": token, "logprob": likely[token]} for token in sorted(likely, key=lambda t: -likely[t])]
            choice |= {"logprobs": {"content": [top[0] | {"top_logprobs": top}]}, "finish_reason": "length"}
            text = str(top[0]["token"])
        else:
            text = self.reply(body)
        choice["message"] = {"role": "assistant", "content": text}
        model, usage = self.version or body["model"], self.usage(body)
        usage = usage and details | usage
        commit()
        limit = body.get("max_tokens") or body.get("max_completion_tokens")
        self.answered(body, probe=limit == 1 and not body.get("logprobs"))
        tier = body.get("service_tier", "default")
        return Reply({"id": "chat", "model": model, "choices": [choice], "usage": usage, "service_tier": tier})

    def fixed(self, call: Call) -> Reply:
        """A chat call whose reply follows from the prompt, `drift` and `noise` alone."""
        body = call.json()
        if problem := _problem(body, False):
            return error(400, problem)
        own, likely = random.Random(json.dumps(body["messages"])), {}
        for token in "abcdefghijklmnopqrstuvwxyz":
            likely[token] = -own.uniform(1, 9) + own.gauss(0, self.drift) + self._random.gauss(0, self.noise)
        top = [{"token": token, "logprob": likely[token]} for token in sorted(likely, key=lambda t: -likely[t])]
        choice: Json = {"message": {"content": "".join(one["token"] for one in top[: body["max_tokens"]])}}
        if body.get("logprobs") and self.logprobs is not None:
            choice["logprobs"] = {"content": [top[0] | {"top_logprobs": top[: body["top_logprobs"]]}]}
        return Reply({"choices": [choice], "usage": self.counted(body) if self.bills_fixed else None})

    def _cached(self, body: Json) -> tuple[Json, Callable[[], None]]:
        """From GPT-5.6, only breakpoints are cached. Unless told not to, the service puts one at the end."""
        if not re.match(_WRITES_COST, body["model"]):
            return {}, lambda: None
        marked = [
            (part.get("text") or part["image_url"]["url"], self.tokens(part), "prompt_cache_breakpoint" in part)
            for part in parts(body)
        ]
        if body.get("prompt_cache_options", {}).get("mode") != "explicit":
            marked[-1] = (*marked[-1][:2], True)
        read, written, commit = self.cache.use(marked, minimum=1024)
        return {"prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written}}, commit

    def upload(self, call: Call) -> Reply:
        return Reply({"id": self._keep(uploaded_file(call)), "object": "file"})

    def download(self, call: Call, name: str) -> Reply:
        return Reply(self.files[name]) if name in self.files else error(404, "No such file")

    def delete_file(self, call: Call, name: str) -> Reply:
        return Reply({"id": name, "deleted": self.files.pop(name, None) is not None})

    def create_batch(self, call: Call) -> Reply:
        body, name = call.json(), f"batch_{uuid.uuid4().hex[:8]}"
        rows = [json.loads(line) for line in self.files[body["input_file_id"]].splitlines()]
        if len({row["custom_id"] for row in rows}) < len(rows) or any(row["url"] != body["endpoint"] for row in rows):
            return error(400, "each row needs its own custom_id, and the batch's endpoint")
        tokens = sum(self.tokens(part) for row in rows for part in parts(row["body"]))
        queued = sum(batch["tokens"] for batch in self.batches.values() if batch["status"] == "in_progress")
        state: Json = {"status": "in_progress"}
        if queued + tokens > self.queue_tokens:  # the job is accepted all the same, and then fails
            cause = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached"}
            state = {"status": "failed", "errors": {"data": [cause]}}
        self.batches[name] = body | {"id": name, "object": "batch", "rows": rows, "tokens": tokens} | state
        return Reply(_public(self.batches[name]))

    def list_batches(self, call: Call) -> Reply:
        return Reply({"object": "list", "data": list(map(_public, self.batches.values())), "has_more": False})

    def get_batch(self, call: Call, name: str) -> Reply:
        with self.lock:
            if (batch := self.batches.get(name)) is None:
                return error(404, "No such batch")
            if batch["status"] == "in_progress" and not self.hold_batches:
                self._finish(batch)
            return Reply(_public(batch))

    def _finish(self, batch: Json) -> None:
        lines: dict[str, list[str]] = {}
        for row in reversed(batch["rows"]):  # the service promises no order
            reply = error(500, "the row failed") if self.fail_row(row["body"]) else self.chat(row["body"])
            result = {"custom_id": row["custom_id"], "response": {"status_code": reply.status, "body": reply.body}}
            lines.setdefault("output_file_id" if reply.status == 200 else "error_file_id", []).append(
                json.dumps(result)
            )
        batch |= {kind: self._keep("\n".join(rows).encode()) for kind, rows in lines.items()} | {"status": "completed"}

    def _keep(self, data: bytes) -> str:
        name = f"file-{uuid.uuid4().hex[:8]}"
        self.files[name] = data
        return name


def _problem(body: Json, azure: bool) -> str | None:
    images = [part["image_url"]["url"] for part in parts(body) if "image_url" in part]
    marked = [
        m
        for m in body["messages"]
        if isinstance(m["content"], list)
        for p in m["content"]
        if "prompt_cache_breakpoint" in p
    ]
    if not all(message["content"] for message in body["messages"]):
        return "a message's content is empty"
    if body.get("top_logprobs", 0) > (most := 5 if re.match(r"qwen.*-(plus|max|flash)", body["model"]) else 20):
        return f"top_logprobs must be at most {most}"  # those names are DashScope's
    if body["model"].startswith("gpt-") and (len(images) > 1500 or sum(map(len, images)) > 50_000_000):
        return "the request's images are too large"
    if azure and len(images) > 50:
        return "too many images"
    reasons = azure or (re.match("gpt-[5-9]", body["model"]) and body.get("reasoning_effort") != "none")
    if reasons and ("max_tokens" in body or body.get("temperature", 1) != 1):
        return "unsupported parameter: max_tokens or temperature"
    if body["model"].startswith("gpt-6") and body.get("reasoning_effort") == "minimal":
        return "this model has no minimal effort"
    if (marked or "prompt_cache_options" in body) and not re.search(_WRITES_COST, body["model"]):
        return "prompt_cache_options is not supported on this model"
    if len(marked) > 4 or any(message["role"] == "assistant" for message in marked):
        return "at most four breakpoints, and none in an assistant's message"
    return None


def _public(batch: Json) -> Json:
    total = len(batch["rows"])
    counts = {"total": total, "completed": total if batch["status"] == "completed" else 0, "failed": 0}
    return {name: value for name, value in batch.items() if name != "rows"} | {"request_counts": counts}
