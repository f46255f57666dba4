"""A `vllm serve` process, which never outlives the egoqa that started it."""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from egoqa.cache.keys import Json
from egoqa.errors import Stopped, Unavailable
from egoqa.harness.models.vllm.spec import Limits

VARIABLE = "EGOQA_VLLM"
HOST = "127.0.0.1"
PROGRESS_SECONDS = 20.0
GRACE_SECONDS = 10

# This shell leads the server's process group. Its input ends when egoqa does, however egoqa dies.
_WATCHDOG = "trap '' HUP INT TERM; read _; kill -TERM 0; sleep $0; kill -KILL 0"
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": HOST,  # or it would find its own address through a socket to a public host
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
    "VLLM_RAISE_ON_LOGIT_NANS": "1",  # or a model that overflows would answer with an arbitrary token
    "PYTHONUNBUFFERED": "1",
}
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_LOG_PREFIX = re.compile(r"^(\(\w+ pid=\d+\) ?)?([A-Z]+ \d\d-\d\d [\d:]+ \[.*?\] )?", re.MULTILINE)
_ERROR = re.compile(r"^(?:[\w.]*(?:Error|Exception)|.*: error): .*(?:\n(?:.*\n)? +Value error, .*)?", re.MULTILINE)
_NO_CAUSE = re.compile(r"See (root cause|stack trace)|EngineDeadError|cancelled|Executor failed|Cache miss")


@dataclass
class Server:
    """Two are equal if they serve the same. One keeps its port and key when it is started again."""

    identity: Json
    model: str
    flags: list[str]
    environment: dict[str, str]

    def __post_init__(self) -> None:
        self.key, self.version = secrets.token_hex(24), ""
        self.limits: Limits | None = None  # while it is up
        with socket.create_server((HOST, 0)) as free:
            self.port: int = free.getsockname()[1]
        self._running = ExitStack()
        self._process: subprocess.Popen[bytes]

    def start(self, limits: Limits, notify: Callable[[str], None]) -> None:
        """Returns when it answers."""
        self.stop()
        if not (program := shutil.which(os.path.expanduser(name := os.environ.get(VARIABLE) or "vllm"))):
            raise Unavailable(
                f"cannot find the program {name}. Install vLLM in an environment of its own, "
                f"and set {VARIABLE} to that environment's bin/vllm"
            )
        media = json.dumps({"image": limits.images, "video": 0, "audio": 0})
        flags = ["--host", HOST, "--port", str(self.port), "--max-model-len", str(limits.tokens)]
        try:
            self._launch([program, "serve", self.model, *flags, "--limit-mm-per-prompt", media, *self.flags])
            notify(f"Starting vLLM, which takes a minute or more. Its log is {self._log}.")
            self._wait(notify)
        except BaseException:
            self.stop()
            raise
        self.limits = limits

    def stop(self) -> None:
        self.limits = None
        self._running.close()

    def _logged(self) -> str:
        return _LOG_PREFIX.sub("", _COLOUR.sub("", self._log.read_text("utf-8", "replace")))

    def failure(self) -> str | None:
        """Why the server has stopped working, or None if it works."""
        if self._process.poll() is None and self._get("/health", timeout=60) is not None:
            return None
        with suppress(subprocess.TimeoutExpired):  # for the last lines of its log
            self._process.wait(GRACE_SECONDS)
        self._keeps_log, self.limits = True, None
        return f"(its log is {self._log}): {_cause(self._logged()[self._started_at :], self._process.poll() or 0)}"

    def _launch(self, command: list[str]) -> None:
        # vLLM compiles kernels with programs that are installed beside it.
        path = os.pathsep.join([os.path.dirname(command[0]), os.environ.get("PATH", os.defpath)])
        environment = os.environ | _ENVIRONMENT | self.environment | {"VLLM_API_KEY": self.key, "PATH": path}
        with tempfile.NamedTemporaryFile(prefix="vllm-", suffix=".log", delete=False) as log:
            self._log, self._keeps_log, self._started_at = Path(log.name), False, 0
            self._running.callback(lambda: None if self._keeps_log else self._log.unlink(missing_ok=True))
            # In a process group of its own the server misses Ctrl-C, and can finish the calls in flight.
            shell = ["/bin/sh", "-c", _WATCHDOG, str(GRACE_SECONDS)]
            watchdog = subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0)
            group = self._running.enter_context(watchdog).pid
            self._running.callback(_signal, group, signal.SIGKILL)
            try:
                self._process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, process_group=group
                )
            except OSError as error:
                raise Unavailable(f"cannot run {command[0]}: {error.strerror}") from None
            self._running.callback(self._end, group)

    def _end(self, group: int) -> None:
        _signal(group, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE_SECONDS)
        self._process.kill()
        self._process.wait()

    def _wait(self, notify: Callable[[str], None]) -> None:
        start = told = time.monotonic()
        while (version := self._get("/version", timeout=5)) is None:
            if self._process.poll() is not None:
                raise Stopped(f"vLLM did not start {self.failure()}")
            if time.monotonic() - told >= PROGRESS_SECONDS:
                told = time.monotonic()
                notify(f"Waiting for vLLM, {told - start:.0f} s so far. {_last_line(self._logged())[:100]}".strip())
            time.sleep(0.1)
        self.version = json.loads(version)["version"]
        self._started_at = len(self._logged())  # errors before this place did no harm

    def _get(self, path: str, timeout: float) -> bytes | None:
        """Not through urllib, which would follow HTTP_PROXY."""
        with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, self.port, timeout)) as connection:
            connection.request("GET", path)
            return reply.read() if (reply := connection.getresponse()).status == 200 else None
        return None


def _signal(group: int, number: int) -> None:
    with suppress(OSError):  # nothing is left of the group
        os.killpg(group, number)


def _cause(log: str, status: int) -> str:
    if "NaNs detected in logits" in log:
        return "the model's output is not a number; try another --dtype"
    if errors := [error for error in _ERROR.findall(log) if not _NO_CAUSE.search(error)]:
        return " ".join(errors[-1].split())[:400]
    if status < 0 or re.search("(died|exited) unexpectedly", log):
        return "one of its processes was killed, perhaps for lack of memory"
    return _last_line(log)[:400] or "it gave no reason"


def _last_line(log: str) -> str:
    return log.strip().rpartition("\n")[2].strip()
