"""A stand-in for the program `vllm`, after the source of vLLM 0.36: python vllm.py serve MODEL ...

It serves a model with Qwen3-VL's rule for frames. $STAND_IN_VLLM names a folder, where `script.json` says how it is to
behave, and `events.jsonl` gets its starts and requests.
"""

import argparse
import base64
import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
_SWITCHES = (
    "--enable-prompt-tokens-details", "--no-enable-prefix-caching", "--enable-lora", "--enable-tower-connector-lora",
    "--enforce-eager",
)  # fmt: skip
_TEXTS = (
    "--host", "--revision", "--served-model-name", "--dtype", "--generation-config", "--chat-template",
    "--chat-template-content-format", "--quantization", "--gpu-memory-utilization",
)  # fmt: skip


class StandIn:
    """The test's side: it installs the program, scripts it, and reads what it was asked."""

    def __init__(self, folder):
        self.folder, self.program = folder, folder / "vllm"
        folder.mkdir()
        self.program.write_text(f'#!/bin/sh\nSTAND_IN_VLLM="{folder}" exec "{sys.executable}" -I "{__file__}" "$@"\n')
        self.program.chmod(0o755)
        (folder / "events.jsonl").touch()
        self.script()

    def script(self, **behaviour):
        (self.folder / "script.json").write_text(json.dumps(behaviour))

    def events(self, kind):
        lines = (self.folder / "events.jsonl").read_text().splitlines(keepends=True)
        return [event for line in lines if line.endswith("\n") and (event := json.loads(line))["kind"] == kind]

    starts = property(lambda self: self.events("start"))
    requests = property(lambda self: self.events("request"))

    def alive(self):
        return running(pid for start in self.starts for pid in start["pids"])


def running(pids):
    import psutil

    wanted = set(pids)
    found = psutil.process_iter(["status"])
    return [process.pid for process in found if process.pid in wanted and process.info["status"] != "zombie"]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Refused(Exception):
    pass


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content := json.dumps(body).encode())))
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        self.answer(503 if self.server.engine.dead and self.path == "/health" else 200, {"version": "0.36.0"})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            if self.headers["Authorization"] != f"Bearer {os.environ['VLLM_API_KEY']}":
                raise Refused(401, "Unauthorized")
            self.answer(200, self.server.engine.complete(body, self.headers["X-data-parallel-rank"]))
        except Refused as error:
            self.answer(error.args[0], {"error": {"message": error.args[1], "code": error.args[0]}})


class Engine:
    def __init__(self, given, script):
        from jinja2 import Template
        from tokenizers import Tokenizer

        self.given, self.script, self.template = given, script, Template(given.chat_template)
        self.tokenizer = Tokenizer.from_file(f"{given.model}/tokenizer.json")
        self.frames, self.answered, self.dead, self.lock = {}, 0, False, threading.Lock()

    def complete(self, body, rank):
        time.sleep(self.script.get("seconds", 0))
        with self.lock:
            if self.answered == self.script.get("dies_after"):
                self.die()
            if self.script.get("forgets_frames"):
                self.frames.clear()
            if body["model"] not in (self.given.served_model_name, (self.given.lora_modules or {}).get("name")):
                raise Refused(404, f"The model `{body['model']}` does not exist.")
            if rank and int(rank) >= self.given.data_parallel_size:
                raise Refused(400, f"data_parallel_rank {rank} is out of range")
            text, tokens, images = self.prompt(body)
            if tokens + body["max_completion_tokens"] > self.given.max_model_len:
                raise Refused(400, f"This model's maximum context length is {self.given.max_model_len} tokens.")
            self.answered += 1
            sent = [(part["image_url"] or {}).get("url") for part in images]
            note("request", **body | {"messages": None}, text=text, images=sent, rank=rank)
            usage = {"prompt_tokens": tokens + self.script.get("extra_tokens", 0)}
            return {
                "choices": [choice := self.choice(body)],
                "usage": usage | {"completion_tokens": len(choice["token_ids"])},
            }

    def prompt(self, body):
        from PIL import Image

        images = [part for message in body["messages"] for part in message["content"] if part["type"] == "image_url"]
        if len(images) > (most := self.given.limit_mm_per_prompt["image"]):
            raise Refused(400, f"At most {most} image(s) may be provided in one prompt.")
        for part in images:
            if part["image_url"]:
                content = base64.b64decode(part["image_url"]["url"].partition(",")[2])
                self.frames.setdefault(part["uuid"], Image.open(io.BytesIO(content)).size)
            elif part["uuid"] not in self.frames:
                raise Refused(400, "Cache miss for image at index 0 but data is not provided.")
        text = self.template.render(messages=body["messages"])
        tokens = self.tokenizer.encode(text, add_special_tokens=body["add_special_tokens"]).tokens
        if tokens.count("<|image_pad|>") != len(images):
            raise Refused(
                400, "Found more '<|image_pad|>' placeholders in input prompt than actual multimodal data items."
            )
        least = 0 if self.given.mm_processor_kwargs.get("do_resize") is False else 64
        sizes = (self.frames[part["uuid"]] for part in images)
        return text, len(tokens) + sum(max(least, width * height // 32**2) - 1 for width, height in sizes), images

    def choice(self, body):
        reply = self.tokenizer.encode(self.script.get("reply", "Final Answer: B") + "<|im_end|>").ids
        limit = min(body["max_completion_tokens"], self.script.get("cuts_at", len(reply)))
        choice = {"token_ids": reply[:limit], "finish_reason": "stop" if limit >= len(reply) else "length"}
        if body.get("logprobs"):
            values = {t: -0.5 if self.tokenizer.decode([t]) == "C" else -4.0 for t in body["logprob_token_ids"]}
            top = [{"token": f"token_id:{token}", "logprob": value} for token, value in values.items()]
            choice["logprobs"] = {"content": [{"top_logprobs": top}]}
        return choice

    def die(self):
        if not self.dead:
            self.dead = True
            log("EngineCore", OOM)
            log("APIServer", "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.")
            threading.Timer(0.2, os._exit, [0]).start()
        raise Refused(500, "EngineCore encountered an issue. See stack trace (above) for the root cause.")


def log(process, line):
    print(f"\x1b[0;36m({process} pid=7)\x1b[0;0m ERROR 01-03 10:00:00 [core.py:1] {line}", flush=True)


def note(kind, **event):
    with open(Path(os.environ["STAND_IN_VLLM"], "events.jsonl"), "a") as file:
        file.write(json.dumps(event | {"kind": kind}) + "\n")


def arguments():
    parser = argparse.ArgumentParser(prog="vllm")
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model")
    for name in _SWITCHES:
        parser.add_argument(name, action="store_true")
    for name in _TEXTS:
        parser.add_argument(name)
    for name in ("--limit-mm-per-prompt", "--mm-processor-kwargs", "--hf-overrides", "--lora-modules"):
        parser.add_argument(name, type=json.loads)
    for name in ("--port", "--max-model-len", "--data-parallel-size"):
        parser.add_argument(name, type=int, default=1)
    parser.add_argument("--max-lora-rank", type=int, default=16, choices=[1, 8, 16, 32, 64, 128, 256, 320, 512])
    return parser.parse_args()


def main():
    given, script = arguments(), json.loads(Path(os.environ["STAND_IN_VLLM"], "script.json").read_text())
    # Like vLLM's engine, this process outlives its parent. It ignores SIGTERM too.
    worker = subprocess.Popen(["sleep", "600"], preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN))
    environment = {name: value for name, value in os.environ.items() if name.startswith(("VLLM", "DO_NOT", "CUDA"))}
    note("start", **vars(given), words=sys.argv, environment=environment, pids=[os.getpid(), worker.pid, os.getpgid(0)])
    for line in script.get("log", ()):
        log("EngineCore", line)
    if script.get("fails"):
        log("APIServer", "RuntimeError: Engine core initialization failed. See root cause above.")
        sys.exit(1)
    time.sleep(script.get("loads", 0))
    engine = Engine(given, script)
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer((given.host, given.port), Handler) as server:
        server.engine = engine
        server.serve_forever()


if __name__ == "__main__":
    main()
