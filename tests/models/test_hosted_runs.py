"""Whole runs through the command line, with real signals."""

import json
import signal
import subprocess
import threading

import pytest

from egoqa import api
from kit import commands
from kit.data import make_egocross
from kit.servers import HANG, GeminiServer, OpenAIServer, error
from kit.servers_bench import MODELS, PRO, hurry

KEY = "k3y-that-must-never-be-stored"


@pytest.fixture
def data(tmp_path):
    return make_egocross(tmp_path / "data", questions=24, support=1, frames=5)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    hurry(monkeypatch)


def command(server, data, name, *more):
    where = ["--data", data, "--cache", f"{name}-cache", "--out", name, "--base-url", server.url]
    return ["run", "egocross", "--model", MODELS[type(server)], "--method", "rd", *where, "--json", *more]


def start(arguments):
    return subprocess.Popen(commands.command(*arguments), stderr=subprocess.PIPE, text=True)


def predictions(folder):
    rows = map(json.loads, (folder / "records.jsonl").read_text().splitlines())
    return [(row["id"], row["prediction"], row["status"]) for row in rows]


@pytest.mark.parametrize("kind", [pytest.param(OpenAIServer, marks=pytest.mark.slow), GeminiServer])
def test_a_killed_run_with_failing_calls_resumes_to_the_same_answers(egoqa, data, tmp_path, kind):
    with kind(keep_bodies=False) as server:
        egoqa(*command(server, data, "clean"))
        clean, half_way, failed = server.calls, threading.Event(), set()

        def fault(number, body):
            if server.calls >= clean * 1.6 and not half_way.is_set():
                half_way.set()
                process.kill()
            # Once each, so that no call is unlucky enough to use up its attempts.
            if number % 5 == 0 and str(body) not in failed:
                failed.add(str(body))
                return error(503)
            return None

        server.fault = fault
        process = start(command(server, data, "killed", "--concurrency", 3))
        process.communicate(timeout=120)
        assert process.returncode == -signal.SIGKILL
        egoqa(*command(server, data, "killed", "--concurrency", 3))
    assert predictions(tmp_path / "killed") == predictions(tmp_path / "clean")
    assert len(failed) >= 5 and clean <= server.calls - clean <= clean + 3


def test_a_second_ctrl_c_deletes_the_caches_without_waiting_for_replies(data):
    with GeminiServer() as server:
        waiting = threading.Event()
        server.fault = lambda number, body: (waiting.set(), HANG)[1] if "cachedContent" in body else None
        process = start(command(server, data, "run"))
        assert waiting.wait(120) and server.caches
        process.send_signal(signal.SIGINT)
        assert any(line.startswith("Stopping.") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=40)
    assert process.returncode and "Traceback" not in errors and not server.caches


def test_sigterm_stores_the_calls_in_flight(egoqa, data):
    with OpenAIServer() as server:
        in_flight, go_on = threading.Barrier(5), threading.Event()
        server.fault = lambda number, body: (in_flight.wait(120), go_on.wait(120), None)[2] if number <= 4 else None
        arguments = command(server, data, "run", "--method", "zero-shot", "--concurrency", 4)
        process = start(arguments)
        in_flight.wait(120)
        process.terminate()
        assert any(line.startswith("Stopping.") for line in process.stderr)
        process.terminate()  # as `timeout` does, once for the process and once for its group
        go_on.set()
        _, errors = process.communicate(timeout=120)
        assert (process.returncode, server.calls) == (130, 4), errors
        assert json.loads(egoqa(*arguments).stdout)["new_calls"] == 20 and server.calls == 24


def test_caching_and_batches_change_neither_keys_nor_replayed_tables(egoqa, data, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    with GeminiServer(key=KEY) as server:
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
        # Twice, as a request that is refused behind a context cache is sent again without.
        server.fault = lambda number, body: error(400, f"Bad request with {KEY}") if number in (12, 13) else None
        failed = egoqa(*command(server, data, "run", "--concurrency", 1), status=1)
        written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
        assert any(b"Bad request with [hidden]" in text for text in written)
        assert not any(KEY.encode() in text for text in [*written, failed.output.encode()])
        run = json.loads(egoqa(*command(server, data, "run", "--batch")).stdout)
        calls = server.calls
        again = json.loads(egoqa(*command(server, data, "run", "--no-context-cache", "--out", "other")).stdout)
    replayed = json.loads(egoqa("replay", "run", "--json").stdout)
    assert (server.calls, run["new_calls"], len(server.batches)) == (calls, 1, 1)
    assert run["cost"] == again["cost"] == replayed["cost"]
    assert all(run["cost"][line] > 0 for line in ("cached", "thinking", "cache_creation", "storage", "saving"))


def test_a_budget_stops_a_run_that_then_resumes(egoqa, data):
    with GeminiServer() as server:
        arguments = command(server, data, "run", "--concurrency", 32, "--max-tokens", 100)
        first = json.loads(egoqa(*arguments, "--budget", 0.25, status=1).stdout)
        assert 0.2 < first["new_usd"] <= 0.25
        second = json.loads(egoqa(*arguments, "--budget", 5).stdout)
    assert first["new_calls"] + second["new_calls"] == server.calls == 32
    # The stop may come just after a context cache was made. That is paid for, but the run's table leaves it out.
    assert 0 <= round(first["new_usd"] + second["new_usd"] - second["usd"], 9) < 0.1 * second["usd"]


@pytest.mark.parametrize(("method", "published"), [("zero-shot", 11.9e6), ("rd", 37.7e6)])
def test_the_dry_run_is_near_the_published_tokens(standin, method, published):
    estimate = api.estimate("egocross", model=PRO, data=standin, method=method)
    assert estimate["tokens"]["input"] == pytest.approx(published, rel=0.07)


def test_a_batch_that_was_left_shows_in_a_dry_run_and_is_collected_under_another_address(options, server):
    class Leaving(api.Watcher):
        def note(self, message):
            if message.startswith("Submitted"):
                raise KeyboardInterrupt

    options |= {"batch": True, "revision": "v1"}
    with pytest.raises(KeyboardInterrupt):
        api.run("egocross", watcher=Leaving(), **options)
    assert "billed even if not collected: 24 calls" in api.estimate("egocross", **options)["remarks"][0]
    assert api.run("egocross", **options | {"base_url": server.url.replace("127.0.0.1", "localhost")}).complete
    assert len(server.batches) == 1
