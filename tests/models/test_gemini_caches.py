import json
import time
from contextlib import closing

import pytest

from egoqa.harness.core.chat import say
from egoqa.harness.models.resolver import provider_for
from egoqa.harness.money.prices import PriceBook
from kit.servers import GeminiServer, error
from kit.servers_bench import PRO, Bench


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.fixture
def server():
    with GeminiServer() as running:
        yield running


def texts(outcome):
    return {label: response.text for label, response in outcome.responses.items()}


def test_one_cache_per_prefix_gives_the_same_prompts_and_is_deleted(bench, server):
    server.reply = lambda body: json.dumps([body["systemInstruction"]["parts"], body["contents"]], sort_keys=True)
    jobs = bench.jobs(6, "a", support=5) + bench.jobs(6, "b", support=6)
    cached = bench.complete(server, jobs)
    assert [cache["ttl"] for cache in server.made] == ["300s"] * 2 and not server.caches
    made = sum(cache["tokens"] for cache in server.made)
    assert (cached.total("cache_created"), cached.total("cached")) == (made, 6 * made)
    assert 0 < cached.total("storage_hours") < made * 300 / 3600
    plain = bench.complete(server, jobs, context_cache=False)
    assert (texts(plain), plain.total("input")) == (texts(cached), cached.total("input"))
    assert (len(server.made), plain.total("cached")) == (2, 0)


def test_the_estimate_matches_what_is_billed(bench, server):
    jobs = bench.jobs(6, "a", support=5) + bench.jobs(1, "alone", support=5) + bench.jobs(3, "small", support=3)
    estimate, outcome = provider_for(PRO).estimate(jobs, PriceBook()), bench.complete(server, jobs)
    assert len(server.made) == 1
    for name in ("input", "cached", "cache_created"):
        assert sum(getattr(usage, name) for usage in estimate) == pytest.approx(outcome.total(name), rel=0.03)


def test_a_cache_is_deleted_as_soon_as_its_group_is_done(bench, server):
    alive = []
    server.fault = lambda number, body: alive.append(len(server.caches))
    bench.complete(server, [job for group in "abc" for job in bench.jobs(3, group, support=5)], concurrency=1)
    assert alive == [1] * 9


@pytest.mark.parametrize("model", ["gemini/gemini-4-neon", "gemini/gemini-3.1-flash-image"])
def test_models_without_caches_are_not_asked_for_one(bench, server, model):
    assert len(bench.complete(server, bench.jobs(3, support=5), model=model).responses) == 3
    assert not server.requests["create_cache"]


def test_a_cache_needs_a_known_price_that_makes_it_pay(bench, server, tmp_path):
    model, jobs = "gemini/gemini-3.5-flash-lite", bench.jobs(3, support=5)
    assert "storage price" in bench.complete(server, jobs, model=model).notices[0]
    for storage, caches in ((1000, 0), (1, 1)):
        (tmp_path / "prices.toml").write_text(f'["{model}"]\nstorage = {storage}')
        bench.prices = PriceBook(overrides=tmp_path / "prices.toml")
        bench.complete(server, jobs, model=model)
        assert len(server.made) == caches


def test_an_expired_cache_is_made_again_once(bench, server):
    server.fault = lambda number, body: server.expire_caches() if number == 8 else None
    outcome = bench.complete(server, bench.jobs(20, support=5), concurrency=4)
    assert (len(outcome.responses), len(server.made), server.calls) == (20, 2, 20)
    assert outcome.total("cache_created") == 2 * server.made[0]["tokens"]


def test_a_cache_in_use_is_renewed(bench, server):
    def wait_for_renewal(body):
        deadline = time.monotonic() + 10
        while not server.requests["update_cache"] and time.monotonic() < deadline:
            time.sleep(0.01)
        return "A"

    server.longest_ttl, server.reply = 2.0, wait_for_renewal
    assert len(bench.complete(server, bench.jobs(3, support=5), concurrency=1).responses) == 3
    assert server.requests["update_cache"]


def test_a_service_that_keeps_losing_caches_gets_whole_prompts(bench, server):
    server.fault = lambda number, body: server.expire_caches()
    outcome = bench.complete(server, bench.jobs(10, support=5), concurrency=1)
    assert (len(outcome.responses), len(server.made), outcome.total("cached")) == (10, 3, 0)


@pytest.mark.parametrize(
    "faults", [[error(400, "Cached content is too small")], [error(429, "storage limit=0")], [error(503)] * 3]
)
def test_a_cache_that_cannot_be_made_is_done_without(bench, server, faults):
    server.inject(*faults, on="create_cache")
    outcome = bench.complete(server, bench.jobs(5, support=5))
    assert (len(outcome.responses), server.requests["create_cache"]) == (5, len(faults))
    assert "without a context cache" in outcome.notices[0]


def test_no_cache_ends_on_a_model_turn_that_a_system_message_follows(bench, server):
    prefix = say("user", *[bench.image()] * 5, "Which?"), say("assistant", "A"), say("system", "Be brief.")
    outcome = bench.complete(server, [bench.job(*prefix, say("user", label), shared=3, label=label) for label in "abc"])
    assert (len(outcome.responses), outcome.notices, server.requests["create_cache"]) == (3, [], 0)


@pytest.mark.parametrize("batch", [False, True])
def test_requests_that_are_refused_behind_a_cache_go_without_it(bench, server, batch):
    jobs = [job for group in "abcdef" for job in bench.jobs(20, group, support=5)]
    plain = bench.complete(server, jobs, context_cache=False)
    server.takes_model_turn_first = False
    outcome = bench.complete(server, jobs, batch=batch, concurrency=1, limit=50.0)
    assert (texts(outcome), outcome.total("cached"), server.caches) == (texts(plain), 0, {})
    assert len(server.made) == (6 if batch else 3)
    assert any("without a context cache" in notice and "alternate" in notice for notice in outcome.notices)
    created = outcome.total("cache_created") + sum(billed.usage.cache_created for _, billed, _ in bench.spending.billed)
    assert created == sum(cache["tokens"] for cache in server.made)


@pytest.mark.parametrize("batch", [False, True])
def test_going_without_a_cache_keeps_to_the_budget(bench, server, batch):
    server.takes_model_turn_first = False
    outcome = bench.complete(server, bench.jobs(80, support=20, max_tokens=100), batch=batch, limit=1.0)
    assert "budget" in outcome.stopped and not outcome.failures and server.made
    assert 0.7 < outcome.dollars <= bench.spending.spent + 1e-9 and bench.spending.spent <= 1.0


def test_a_request_that_is_refused_anyway_leaves_the_cache_to_the_others(bench, server):
    server.fault = lambda number, body: error(400, "Bad frame") if "Question 0?" in str(body) else None
    outcome = bench.complete(server, bench.jobs(6, support=5))
    assert (list(outcome.failures), outcome.notices) == (["0"], [])
    assert outcome.total("cached") == 5 * server.made[0]["tokens"]


def test_media_resolution_reaches_the_cached_frames(bench, server):
    jobs = bench.jobs(3, support=20, media_resolution="low")
    assert bench.complete(server, jobs).total("cached") // 3 // 280 == 20
    server.scale = 4  # as if it had been ignored
    outcome = bench.complete(server, jobs)
    assert outcome.total("cached") == 0 and "--media-resolution" in outcome.notices[0] and not server.caches


def test_a_batchs_cache_that_is_given_up_is_still_billed(bench, server):
    server.scale = 4  # as if --media-resolution had been ignored
    assert bench.complete(server, bench.jobs(30, support=20, media_resolution="low"), batch=True).total("cached") == 0
    assert sum(billed.usage.cache_created for _, billed, _ in bench.spending.billed) == server.made[0]["tokens"]


def test_vertex_gets_no_cache_over_its_size_limit(bench, server):
    prefix = say("user", *[bench.image("noise", (480, 400), noise=True)] * 40), say("assistant", "A")
    jobs = [bench.job(*prefix, say("user", label), shared=2, label=label) for label in "ab"]
    outcome = bench.complete(server, jobs, model="vertex/gemini-3.1-pro-preview")
    assert (len(outcome.responses), server.requests["create_cache"]) == (2, 0) and "--max-pixels" in outcome.notices[0]


def test_caches_are_deleted_when_the_run_is_interrupted_or_stopped(bench, server):
    with closing(bench.open(server, concurrency=2)) as backend:
        results = backend.complete(bench.jobs(20, support=5))
        next(results)
        assert server.caches
        with pytest.raises(KeyboardInterrupt):
            results.throw(KeyboardInterrupt)
        assert not server.caches
    server.fault = lambda number, body: error(429, "PerDay")
    outcome = bench.complete(server, bench.jobs(20, support=5))
    assert outcome.stopped and not server.caches and "billed for no answer" in outcome.notices[0]
