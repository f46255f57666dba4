import threading
from contextlib import suppress

import pytest

from egoqa.api import Watcher
from egoqa.errors import EgoqaError
from egoqa.harness.money.spending import Charge, Spending, Unaffordable
from kit.servers import DROP, AnthropicServer, GeminiServer, OpenAIServer, error
from kit.servers_bench import Bench


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.fixture(params=[OpenAIServer, GeminiServer])
def server(request):
    with request.param() as running:
        yield running


def test_a_reservation_waits_for_calls_in_flight():
    spending, granted = Spending(1.0, False, Watcher()), []

    def reserve(amount):
        with suppress(Unaffordable), spending.hold(lambda: amount, lambda: amount):
            granted.append(amount)

    waiters = [threading.Thread(target=reserve, args=(amount,)) for amount in (0.5, 0.95)]
    with spending.hold(lambda: 0.8, lambda: 0.8):
        reserve(1.1)
        assert not spending.restate(Charge("m", "cache", 0.3), optional=True)
        for waiter in waiters:
            waiter.start()
        spending.add(Charge("m", "call", 0.1))
        assert not granted
    for waiter in waiters:
        waiter.join()
    assert granted == [0.5]


@pytest.mark.parametrize("same_command", [False, True])
def test_a_batchs_cache_is_billed_once_to_the_run_that_collects_its_rows(bench, same_command):
    groups = [bench.jobs(20, group, support=5, max_tokens=100) for group in "ab"]

    def interrupt(text):
        if text.endswith("running"):
            raise KeyboardInterrupt

    with GeminiServer() as server:
        server.hold_batches = True
        with pytest.raises(KeyboardInterrupt):
            bench.complete(server, groups[0] + groups[1], limit=100.0, batch=True, on_notice=interrupt)
        server.hold_batches = False
        spending = Spending(100.0, False, Watcher()) if same_command else None
        outcomes = [bench.complete(server, jobs, limit=100.0, batch=True, spending=spending) for jobs in groups]
    assert [outcome.total("cache_created") for outcome in outcomes] == [cache["tokens"] for cache in server.made]
    assert not any(billed.usage.cache_created for _, billed, _ in bench.spending.billed)
    assert not spending or spending.spent == pytest.approx(sum(outcome.dollars for outcome in outcomes))


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("scale", [1, 10])
def test_the_budget_holds_with_32_workers_and_is_used_up(bench, server, scale, batch):
    server.scale, server.image_tokens = scale, 255 * scale
    limit = 0.02 * scale * (4 if isinstance(server, GeminiServer) else 1) / (2 if batch else 1)
    outcome = bench.complete(server, bench.jobs(100, max_tokens=100), limit=limit, concurrency=32, batch=batch)
    assert "budget" in outcome.stopped and "resumes" in outcome.stopped and not outcome.failures
    assert 0.8 * limit < outcome.dollars <= limit
    assert (server.calls, bench.spending.spent) == (len(outcome.responses), pytest.approx(outcome.dollars))


def test_worst_cases_that_do_not_fit_together_only_slow_the_run(bench, server):
    outcome = bench.complete(server, bench.jobs(20, frames=0, max_tokens=8000), limit=0.2, concurrency=32)
    assert (len(outcome.responses), outcome.stopped) == (20, None) and server.most_in_flight <= 2


def test_a_call_that_does_not_fit_leaves_room_for_smaller_ones(bench, server):
    outcome = bench.complete(
        server, bench.jobs(1, "big", frames=90, max_tokens=60) + bench.jobs(2, max_tokens=60), limit=0.02
    )
    assert sorted(outcome.responses) == ["0", "1"] and "the 1 call left" in outcome.stopped


def test_a_server_that_ignores_the_limits_is_measured_first(bench):
    with OpenAIServer() as server:
        server.usage = lambda body: {"prompt_tokens": 20_000, "completion_tokens": 5000}  # $0.10
        jobs = bench.jobs(100, max_tokens=10)
        assert bench.complete(server, jobs, limit=1.05, concurrency=32).stopped and server.calls == 10


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("kind", [OpenAIServer, GeminiServer, AnthropicServer])
def test_a_first_call_that_the_server_counts_dearly_is_not_sent(bench, kind, batch):
    with kind() as server:
        server.image_tokens, server.scale = 33_000, 30 if kind is GeminiServer else 16_000
        outcome = bench.complete(server, bench.jobs(3, frames=120, max_tokens=100), limit=3.0, batch=batch)
    assert "budget" in outcome.stopped and (server.calls, server.probes) == (0, 1) and 0 < bench.spending.spent < 0.1


def test_calls_with_no_usage_count_at_their_worst(bench):
    with OpenAIServer() as server:
        server.usage = lambda body: None
        outcome = bench.complete(server, bench.jobs(100, frames=0, max_tokens=1000), limit=0.105, concurrency=32)
    assert outcome.stopped and server.calls == 10


def test_a_lost_reply_counts_as_spent_and_a_server_error_does_not(bench, server):
    server.inject(error(500), error(429))
    outcome = bench.complete(server, bench.jobs(1, max_tokens=1000), limit=1.0)
    assert bench.spending.spent == pytest.approx(outcome.dollars)
    server.fault = lambda number, body: DROP
    assert bench.complete(server, bench.jobs(1, frames=0, max_tokens=1000), limit=0.029).stopped
    assert server.requests["chat"] == 3 + 2


@pytest.mark.parametrize(("batch", "limit"), [(False, 0.15), (True, 0.4)])
def test_context_caches_count_too(bench, batch, limit):
    jobs = [job for group in "abcd" for job in bench.jobs(25, group, support=10, max_tokens=100)]
    with GeminiServer() as server:
        outcome = bench.complete(server, jobs, limit=limit, concurrency=32, batch=batch)
    assert outcome.stopped and server.made and not server.caches
    billed = sum(cache["tokens"] for cache in server.made) * 2
    for usage in server.billed:
        cached = usage.get("cachedContentTokenCount", 0)
        output = usage["totalTokenCount"] - usage["promptTokenCount"]
        half = batch and output > 1  # the call that has one frame counted is no row of the batch
        billed += cached * 0.2 + ((usage["promptTokenCount"] - cached) * 2 + output * 12) / (2 if half else 1)
    assert billed / 1e6 <= bench.spending.spent <= limit
    assert bench.spending.spent == pytest.approx(billed / 1e6, rel=0.05)


def test_a_budget_of_nothing_sends_nothing(bench, server):
    for batch in (False, True):
        assert bench.complete(server, bench.jobs(30, support=5), limit=0.0, batch=batch).stopped
    assert not server.requests


def test_a_budget_needs_a_price(bench):
    with OpenAIServer() as server, pytest.raises(EgoqaError, match="--prices"):
        bench.complete(server, bench.jobs(1), model="openai/mine", limit=1.0)
