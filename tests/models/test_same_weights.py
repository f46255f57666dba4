"""Replies of two sets of weights are never mixed, whatever the listing says, and equal weights cost nothing."""

import json
import time
from pathlib import Path

import pytest

from egoqa import api
from egoqa.errors import EgoqaError, Stopped
from egoqa.harness.money.spending import Spending
from kit.servers_base import DROP, error
from kit.servers_bench import hurry

OTHER_WEIGHTS = r"--revision NAME.*--same-weights"


class Notes(api.Watcher):
    def __init__(self):
        self.said = []

    def note(self, text):
        self.said.append(text)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    hurry(monkeypatch)


def restart(server, number):
    server.models = [{"id": "stand-in", "created": number}]


def test_a_restart_costs_nothing_even_if_the_texts_would_now_differ(run, server):
    restart(server, 1)
    run(limit=4)
    restart(server, 2)
    server.reply, asked = lambda body: "Rounding took this another way.", server.requests["fixed"]
    assert (run(limit=4).spent.calls, server.calls, server.requests["fixed"] - asked) == (0, 4, 4)


@pytest.mark.parametrize(("drift", "with_logprobs"), [(0.05, True), (1.0, True), (1.0, False)])
def test_new_weights_stop_the_run_though_the_listing_and_the_replies_are_the_same(
    run, options, server, egoqa, drift, with_logprobs
):
    server.logprobs = server.logprobs if with_logprobs else None
    run(limit=4)
    assert run(limit=4).spent.calls == 0
    server.drift = drift
    for settings in ({"limit": 4}, {}, {"seed": 1}):  # all cached, some cached, and none
        with pytest.raises(Stopped, match=OTHER_WEIGHTS):
            run(**settings)
    assert run(limit=4, offline=True).complete and run(limit=4, revision="second").spent.calls == 4
    egoqa("models", options["model"], "--base-url", server.url, "--cache", options["cache"], "--same-weights")
    for server.drift in (drift, 0.0):
        assert run(limit=4).spent.calls == 0


@pytest.mark.parametrize("first_noise", [0.0, 0.15])
def test_a_busy_service_is_not_stopped_but_its_new_weights_are(run, server, first_noise):
    server.noise = first_noise
    run(limit=1)
    server.noise = 0.15
    for number in range(30):
        restart(server, number)
        server.inject(error(429), error(503), on="fixed")
        assert run(limit=1).spent.calls == 0
    server.drift = 1.2
    with pytest.raises(Stopped, match=OTHER_WEIGHTS):
        run(limit=1)


@pytest.mark.parametrize("way", ["resume", "resume offline", "import the run", "import an export"])
def test_what_the_weights_answered_travels_with_their_replies(run, options, server, way):
    run(limit=4, out="run")
    api.cache_export("export.jsonl", options["cache"])
    server.drift = 1.0
    if way == "resume offline":
        run(limit=4, out="run", cache="new", offline=True)
    elif way != "resume":
        api.cache_import("run" if way == "import the run" else "export.jsonl", "new")
    for settings in ({"limit": 4, "out": "run"}, {}) if way == "resume" else ({},):
        with pytest.raises(Stopped, match=OTHER_WEIGHTS):
            run(cache="new", **settings)


def test_replies_of_other_weights_do_not_enter_a_cache(run, options, server):
    run(limit=4, out="run", cache="first")
    api.cache_export("export.jsonl", "first")
    server.drift = 1.0
    run(limit=1)
    for source in ("run", "export.jsonl"):
        with pytest.raises(EgoqaError, match="other weights"):
            api.cache_import(source, options["cache"])
    with pytest.raises(EgoqaError, match="other weights"):
        run(limit=4, out="run")
    assert api.cache_info(options["cache"])["calls"] == 1


def test_a_judges_weights_are_checked_too(run, server, without_metrics):
    server.reply = lambda body: '{"correct": true, "score": 5}'
    run("egocross-open", limit=1, out="run", judge="openai/judge")
    server.drift = 1.0
    with pytest.raises(Stopped, match="openai/judge"):
        api.score("run", judge="openai/judge", base_url=server.url, cache="new")


def test_weights_that_gave_no_reply_may_be_replaced(run, server):
    server.fault = lambda number, body: error(400)
    assert not run(limit=1).complete
    server.fault, server.drift = lambda number, body: None, 1.0
    assert run(limit=1, out="again").complete


def test_replies_that_a_release_cached_still_hit_and_are_guarded_from_then_on(run, options, server):
    server.inject(*[error(404)] * 99, on="fixed")  # so that the cache learns nothing of the weights
    assert run(limit=4, watcher=(notes := Notes())).complete and "would not be noticed" in notes.said[0]
    server._injected.clear()
    assert run(limit=4, watcher=(notes := Notes())).spent.calls == 0 and "taken to be" in notes.said[0]
    server.drift = 1.0
    with pytest.raises(Stopped, match=OTHER_WEIGHTS):
        run(limit=4)


def test_a_server_that_cannot_be_checked_gets_no_new_calls(run, server):
    run(limit=4)
    server.inject(*[error(503, "Loading model")] * 99, on="fixed")
    assert run(limit=4, watcher=(notes := Notes())).complete and "last known weights" in notes.said[0]
    with pytest.raises(Stopped, match="cannot be checked"):
        run()


def test_a_server_that_comes_up_after_the_command_started_is_checked(run, options, server):
    run(limit=4)
    server.drift = 1.0
    server.inject(error(503, "Loading model"), on="list_models")
    with pytest.raises(Stopped, match=OTHER_WEIGHTS):
        run()
    assert api.cache_info(options["cache"])["calls"] == 4


def test_the_advice_names_the_servers_key(run, server, monkeypatch):
    monkeypatch.setenv("MINE", "my-own-key")
    server.key = "my-own-key"
    run(limit=2, api_key_env="MINE")
    server.drift = 1.0
    with pytest.raises(Stopped, match="--api-key-env MINE --same-weights"):
        run(limit=2, api_key_env="MINE")


@pytest.mark.parametrize("restarts", [True, False])
def test_new_weights_during_a_run_stop_it_before_the_replies_mix(run, options, server, restarts):
    def swap(number, body):
        if number == 4:
            time.sleep(0.2 if restarts else 2.1)
            server.drift = 0.05 if restarts else 1.0
        return DROP if restarts and number == 4 else None

    server.fault = swap
    with pytest.raises(Stopped, match=OTHER_WEIGHTS):
        run(concurrency=1)
    assert api.cache_info(options["cache"])["calls"] == 3


def test_a_vendors_model_behind_a_proxy_is_not_asked(run, server):
    for name in ("gpt-6-luna", "claude-sonnet-5-6"):
        assert run(model=f"openai/{name}", limit=1, yes=True).complete
    assert not server.requests["fixed"]


def test_the_fixed_prompts_are_billed_where_the_server_has_a_price(run, server):
    server.bills_fixed = True
    Path("prices.json").write_text(json.dumps({"openai/stand-in": {"input": 1000, "output": 0}}))
    first = run(limit=1, prices="prices.json")
    fixed = first.spent.usd - api.summarize(first)["usd"]
    again = run(limit=1, prices="prices.json", spending=(spending := Spending(100, False, api.Watcher())))
    assert again.spent.usd == pytest.approx(fixed / 2) == spending.spent > 0


@pytest.mark.parametrize("case", ["a failure at first", "a name like a vendor's"])
def test_nothing_turns_the_check_off_by_accident(run, server, case):
    name = "stand-in" if case == "a failure at first" else "gpt-4o-distilled"
    server.models = [{"id": name, "owned_by": "vllm"}]
    server.inject(*[error(500)] * 4 * (case == "a failure at first"), on="fixed")
    run(model=f"openai/{name}", limit=2, yes=True)
    server.drift = 1.0
    with pytest.raises(Stopped, match=OTHER_WEIGHTS):
        run(model=f"openai/{name}", yes=True)


def test_pruning_a_model_makes_way_for_new_weights(run, options, server):
    run(limit=2)
    api.cache_prune(options["cache"], model=options["model"], yes=True)
    server.drift = 1.0
    assert run(limit=2, out="new").spent.calls == 2
