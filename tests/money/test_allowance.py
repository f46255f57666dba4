"""Without a yes or a budget, a command stops at $5 of real spending."""

import json
import threading
import time
from pathlib import Path

import pytest

from egoqa import api, suites
from kit.commands import flags
from kit.data import make_egocross
from kit.servers import DROP, GeminiServer
from kit.servers_bench import PRO, hurry
from kit.suites import CROSSED, saved


class Asker(api.Watcher):
    def __init__(self, answer):
        self.answer, self.asked, self.notes = answer, [], []

    def approve(self, calls, usd):
        self.asked.append((calls, usd and round(usd, 2)))
        return self.answer

    def note(self, message):
        self.notes.append(message)


@pytest.fixture
def data(tmp_path, monkeypatch):
    hurry(monkeypatch)
    return make_egocross(tmp_path / "data", questions=40, support=1, frames=5)


def priced(*models, output, input=0):
    """An estimate assumes 100 output tokens, so at 1,000 dollars a million it says $0.10 a call."""
    rates = {
        model: {"input": input, "output": output, "batch_output": output} for model in models or ["openai/stand-in"]
    }
    Path("prices.json").write_text(json.dumps(rates))
    return "prices.json"


def replying(server, tokens):
    server.usage = lambda body: {"prompt_tokens": 500, "completion_tokens": tokens}


def answering_eight_at_once(server):
    together = threading.Barrier(8)

    def wait(number, body):
        together.wait(20)

    server.fault = wait


@pytest.mark.parametrize("more", [[], ["--concurrency", 64], ["--batch"]])
def test_a_run_that_costs_more_than_its_estimate_stops_at_5_dollars_and_resumes(egoqa, options, server, more):
    replying(server, 700)
    command = ["run", "egocross", *flags(options), "--prices", priced(output=1000), "--json", *more]
    assert json.loads(egoqa(*command, "--dry-run").stdout)["usd"] < 5
    stop = egoqa(*command, status=1)
    assert (server.calls, json.loads(stop.stdout)["new_usd"]) == (7, pytest.approx(4.9))
    assert all(text in stop.stderr for text in ("$4.90", "--yes", "--budget", "the same command resumes"))
    assert json.loads(egoqa(*command, "--yes").stdout)["new_calls"] == 33 and server.calls == 40


@pytest.mark.parametrize("batch", [False, True])
def test_a_run_of_just_under_5_dollars_ends_though_no_worst_case_fits(run, server, batch):
    replying(server, 124)
    made = run(prices=priced(output=1000), max_tokens=8000, batch=batch, concurrency=32)
    assert (made.complete, made.spent.usd) == (True, pytest.approx(4.96))


def test_a_cheap_run_is_not_slowed(run, server):
    answering_eight_at_once(server)
    assert run(prices=priced(output=100, input=1)).complete
    assert (server.most_in_flight, server.probes, server.requests["chat"]) == (8, 0, 40)


def test_lost_replies_do_not_count_at_their_worst(run, server):
    server.fault = lambda number, body: DROP if number in (1, 2, 10, 15) else None
    assert run(prices=priced(output=1000), max_tokens=4000, concurrency=1).complete


def test_a_server_that_counts_frames_dearly_is_stopped_too(run, server):
    server.image_tokens = 30_000  # $1.50 a call
    with pytest.raises(api.Stopped, match="--yes"):
        run(prices=priced(input=10, output=0), concurrency=32)
    assert server.calls in (2, 3)  # the check for cut prompts costs $1.20, before or after the third call


def test_a_yes_to_an_estimate_is_no_yes_to_any_bill(run, server):
    replying(server, 1000)
    with pytest.raises(api.Stopped, match=r"\$12\.00 .*\$13\.00"):
        run(prices=priced(output=2000), watcher=(asker := Asker(True)))
    assert (asker.asked, server.calls) == ([(40, 8)], 6)


def test_a_model_and_its_judge_share_the_5_dollars(run, server, without_metrics):
    replying(server, 1000)
    server.reply = lambda body: '{"pred": "yes", "score": 5}' if body["model"] == "judge" else f"Cup {server.calls}"
    with pytest.raises(api.Stopped, match="--yes"):
        run("egocross-open", judge="openai/judge", prices=priced("openai/stand-in", "openai/judge", output=100))
    assert server.calls == 50


def test_the_rows_of_a_suite_share_the_5_dollars(data, server):
    replying(server, 1000)
    name = saved(CROSSED.replace("gpt-4o-mini", "b").replace("gpt-4o", "a"))
    with pytest.raises(api.Stopped, match="--yes"):
        suites.run_suite(name, base_url=server.url, prices=priced("openai/a", "openai/b", output=200))
    assert server.calls == 25


@pytest.mark.parametrize("batch", [False, True])
def test_context_caches_count_towards_the_5_dollars(data, batch):
    with GeminiServer() as server:
        server.scale = 2
        Path("dear.toml").write_text(f'["{PRO}"]\ninput = 14\ncached = 1.4\nbatch_input = 14\noutput = 0\nstorage = 0')
        settings = {"model": PRO, "base_url": server.url, "data": data, "method": "icl", "prices": "dear.toml"}
        assert api.estimate("egocross", batch=batch, **settings)["usd"] < 5
        with pytest.raises(api.Stopped, match="--yes"):
            api.run("egocross", batch=batch, **settings)
    read = sum(usage.get("cachedContentTokenCount", 0) for usage in server.billed)
    fresh = sum(usage["promptTokenCount"] for usage in server.billed) - read
    assert read and not server.caches
    assert 4.5 < ((fresh + sum(cache["tokens"] for cache in server.made)) * 14 + read * 1.4) / 1e6 <= 5.2


@pytest.fixture
def partly_priced(options, server, monkeypatch, without_metrics):
    """A priced model, and a judge on Azure whose price is unknown."""
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.root)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "dummy")
    return options | {"judge": "azure/lab-judge", "prices": priced(output=1000)}


def test_the_known_part_of_a_bill_is_named(egoqa, partly_priced):
    command = ["run", "egocross-open", *flags(partly_priced)]
    assert "$4.00 + unknown" in egoqa(*command, "--dry-run", "--format", "markdown").stdout
    assert "40 new calls would cost about $4.00 and 40 have an unknown price" in egoqa(*command, status=1).stderr
    rows = '[[rows]]\ntask = "egocross-open"\ndata = "data"\nmodel = "openai/stand-in"\njudge = "azure/lab-judge"'
    suite = ["suite", saved(rows), "--base-url", partly_priced["base_url"], "--prices", partly_priced["prices"]]
    assert egoqa(*suite, "--dry-run", "--format", "markdown").stdout.count("$4.00 + unknown") == 2
    assert "about $4.00" in egoqa(*suite, status=1).stderr


def test_a_yes_to_an_unknown_price_leaves_the_known_part_capped(partly_priced, server):
    replying(server, 1000)
    with pytest.raises(api.Stopped, match="--yes"):
        api.run("egocross-open", watcher=(asker := Asker(True)), **partly_priced)
    assert (asker.asked, server.calls) == ([(40, None)], 5) and "$4.00" in asker.notes[0]


def test_a_large_known_part_needs_its_own_yes(partly_priced):
    priced(output=10_000)
    with pytest.raises(api.Stopped, match=r"\$40\.00"):
        api.run("egocross-open", watcher=(asker := Asker(False)), **partly_priced)
    assert asker.asked == [(40, 40)]


def test_calls_in_flight_that_all_turn_long_pass_the_5_dollars_by_at_most_1(run, server, tmp_path):
    def usage(body):
        time.sleep(0.2 * (long := server.calls >= 60))
        return {"prompt_tokens": 500, "completion_tokens": 32_000 if long else 5}

    server.usage, many = usage, make_egocross(tmp_path / "many", questions=160, frames=1)
    with pytest.raises(api.Stopped) as stop:
        run(data=many, prices=priced(output=12), max_tokens=32_000, concurrency=64)
    assert 4 < stop.value.run.spent.usd <= 6
