import base64
import io
import math
from dataclasses import replace

import pytest
from PIL import Image as Pillow

from egoqa.errors import EgoqaError, Stopped
from egoqa.harness.core.chat import Usage, say
from egoqa.harness.models.base import Context
from egoqa.harness.models.resolver import provider_for
from kit.servers import OpenAIServer, Reply, error
from kit.servers_bench import GPT, Bench
from kit.videos import video_part, write_video


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.fixture
def server():
    with OpenAIServer() as running:
        yield running


def completion(content, finish="stop", usage=None, **message):
    return Reply({"choices": [{"message": {"content": content} | message, "finish_reason": finish}], "usage": usage})


def identify(url, known=None, online=True, **spec):
    return provider_for("openai/mine", base_url=url, **spec).identify(None, known, online)


def test_a_request_carries_its_turns_frames_and_settings(bench, server):
    frame = bench.image("big", (400, 200), max_pixels=5000)
    turns = say("system", "Be brief."), say("user", frame, "One?"), say("assistant", "A"), say("user", "Two?")
    server.version = "mine-2"
    job = bench.job(*turns, shared=3, seed=7, temperature=0.0, max_tokens=9, media_resolution="low")
    assert bench.one(server, job, model="openai/mine").version == "mine-2"
    (body,) = server.bodies
    system, first, reply, last = body.pop("messages")
    assert body == {"model": "mine", "max_tokens": 9, "temperature": 0.0, "seed": 7}
    assert [system, reply, last] == [{"role": m.role, "content": m.text} for m in (turns[0], *turns[2:])]
    picture, text = first["content"]
    assert (picture["image_url"]["detail"], text["text"]) == ("low", "One?")
    assert Pillow.open(io.BytesIO(base64.b64decode(picture["image_url"]["url"].partition(",")[2]))).size == (100, 50)


def test_a_video_goes_as_stamped_images(bench, server, tmp_path):
    write_video(tmp_path / "clip.mp4")
    video = video_part(tmp_path / "clip.mp4", frames=3, stamp="[{time}]")
    bench.one(server, bench.job(say("user", video, "Why?")))
    assert [part["type"] for part in server.bodies[0]["messages"][0]["content"]] == ["text", "image_url"] * 3 + ["text"]


def test_a_reasoning_model_gets_the_newer_limit_and_no_temperature(bench, server):
    defaults = provider_for("openai/gpt-6-luna").defaults()
    assert defaults == {"support_frames": 5, "max_tokens": 8192, "thinking": "low"}
    bench.one(server, bench.job(thinking="low"), model="openai/gpt-6-luna")
    assert server.bodies[0].keys() >= {"max_completion_tokens", "reasoning_effort"}


def test_usage_is_split_into_what_is_billed_differently(bench, server):
    details = {"cached_tokens": 60, "cache_write_tokens": 30}
    usage = {"prompt_tokens": 100, "completion_tokens": 50, "prompt_tokens_details": details}
    server.inject(
        completion("A", usage=usage | {"completion_tokens_details": {"reasoning_tokens": 45}}),
        completion("A", usage={"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 125}),
        completion("A"),
    )
    usages = [bench.one(server).usage for _ in range(3)]
    assert usages == [Usage(100, 60, 5, 45, 30), Usage(100, 0, 5, 20), Usage(reported=False)]


@pytest.mark.parametrize(
    ("reply", "finish", "reason"),
    [
        (completion(None, "length"), "length", None),
        (completion(None, "content_filter"), "blocked", "content_filter"),
        (completion(None, refusal="I cannot help."), "blocked", "refusal"),
        (error(400, "unsafe image", code="content_policy_violation"), "blocked", "content_policy_violation"),
        (completion("The answer is", "model_length"), "length", None),
        (error(400, "Input may be inappropriate", code="data_inspection_failed"), "blocked", "data_inspection_failed"),
        (error(403, "This model requires moderation. Your input was flagged"), "blocked", "moderation"),
    ],
)
def test_blocked_and_cut_off_replies_are_responses(bench, server, reply, finish, reason):
    server.inject(reply)
    response = bench.one(server)
    assert (response.finish, response.reason, server.requests["chat"]) == (finish, reason, 1)


BILLED = {"prompt_tokens": 100, "completion_tokens": 5}


@pytest.mark.parametrize(
    "fault",
    [
        completion("", usage=BILLED | {"completion_tokens": 0}),
        completion(None, "length", usage=BILLED | {"completion_tokens": 0}),
        completion("Final Answer: A", "abort", BILLED),
        completion("The answer", "insufficient_system_resource", BILLED),
        Reply({"choices": [], "usage": BILLED}),
    ],
)
def test_a_fault_that_looks_like_a_reply_is_asked_again_and_both_are_billed(bench, server, fault):
    server.inject(fault)
    response = bench.one(server)
    assert (response.text[:-1], [usage.input for usage in response.retried]) == ("Final Answer: ", [100])
    alone = bench.prices.cost(GPT, replace(response, retried=None))
    assert bench.prices.cost(GPT, response).input == pytest.approx(alone.input + 100 * 2.5e-6)


def test_a_call_that_never_gets_an_answer_is_a_failure_whose_cost_is_passed_on(bench, server):
    server.fault = lambda number, body: completion("", usage={"prompt_tokens": 10_000, "completion_tokens": 0})
    outcome = bench.complete(server, bench.jobs(1), limit=1.0)
    assert "no text" in outcome.failures["0"] and "$0.100 was billed for no answer" in outcome.notices[0]
    assert sum(billed.usage.input for _, billed, _ in bench.spending.billed) * 2.5e-6 == pytest.approx(
        bench.spending.spent
    )


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (completion(None, usage=BILLED, reasoning_content="So: A"), "So: A"),
        (completion("\n", usage=BILLED, reasoning="So: A"), "So: A"),
        (completion("B", usage=BILLED, reasoning_content="Perhaps A"), "B"),
        (completion(None, "length", BILLED, reasoning_content="Perhaps A, or"), ""),
        (completion([{"type": "output_text", "text": "C"}], usage=BILLED), "C"),
        (completion("", usage=BILLED | {"completion_tokens": 1}), ""),  # the model ended its turn at once
    ],
)
def test_an_answer_is_read_wherever_the_server_put_it(bench, server, reply, text):
    server.inject(reply)
    assert (bench.one(server).text, server.requests["chat"]) == (text, 1)


def test_a_compatible_servers_throttle_and_single_refusal_do_not_stop_the_run(bench, server):
    throttle = error(429, "You exceeded your current quota", code="insufficient_quota")
    server.inject(throttle, throttle, error(403, "Forbidden"), Reply({"error": {"code": 502, "message": "upstream"}}))
    outcome = bench.complete(server, bench.jobs(3), model="openai/qwen-vl-max", concurrency=1)
    assert (outcome.stopped, list(outcome.failures), len(outcome.responses)) == (None, ["0"], 2)


def test_azure_takes_its_address_and_key_from_its_variables(bench, server, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{server.root}/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-mine")
    server.key, provider = "azure-key", provider_for("azure/lab")
    assert "temperature" not in provider.defaults() and provider.vendor and not provider.free
    bench.one(server, model="azure/lab", base_url=None)
    assert server.last.path == "/openai/v1/chat/completions" and "OpenAI-Organization" not in server.last.headers
    with pytest.raises(EgoqaError, match="51 frames, where 50 fit"):
        provider.check_sizes([bench.job(say("user", *[bench.image()] * 51))])


def test_openrouter_has_its_own_key_and_prices_and_may_not_shorten_a_prompt(bench, server, monkeypatch):
    model = "openrouter/qwen/qwen3-vl-8b-instruct"
    assert provider_for(model).identify(None, None, True) == {"provider": "openrouter", "name": model[11:]}
    assert bench.prices.knows(model) and not bench.prices.knows("openrouter/nobody/nothing")
    monkeypatch.setenv("OPENROUTER_BASE_URL", server.url)
    monkeypatch.setenv("OPENROUTER_API_KEY", "router-key")
    server.key = "router-key"
    bench.one(server, model=model, base_url=None)
    assert server.bodies[0]["transforms"] == []


@pytest.mark.parametrize(
    ("host", "address"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("gpu7", "http://gpu7:11434/v1"),
        (":5000", "http://127.0.0.1:5000/v1"),
        ("[::1]:5000", "http://[::1]:5000/v1"),
        ("https://gpu7/", "https://gpu7/v1"),
    ],
)
def test_ollama_is_found_as_its_own_variable_says(monkeypatch, host, address):
    monkeypatch.setenv("OLLAMA_HOST", host)
    provider = provider_for("ollama/qwen3-vl:4b")
    assert (provider.endpoint.address, provider.free) == (address, "gpu7" not in host)


def test_letters_probabilities_merge_spellings_and_leave_out_the_unseen(bench, server):
    server.logprobs = lambda body: {"B": math.log(0.4), "A": math.log(0.3), " A": math.log(0.2), "An": math.log(0.1)}
    response = bench.one(server, bench.job(choices=("A", "B", "C")))
    assert response.values == pytest.approx({"A": math.log(0.5), "B": math.log(0.4)})
    assert (response.finish, server.bodies[0]["max_tokens"]) == ("stop", 1)


def test_a_word_counts_in_its_likeliest_case_and_a_letter_only_as_it_is(bench, server):
    server.logprobs = lambda body: {"yes": -1.0, "Yes": -2.0, "a": -0.5}
    assert bench.one(server, bench.job(choices=("Yes", "A"))).values == {"Yes": -1.0}


def test_a_server_without_probabilities_stops_the_run(bench, server):
    server.logprobs = lambda body: None
    outcome = bench.complete(server, bench.jobs(9, choices=("A", "B")), concurrency=1)
    assert "--answer-by logprobs" in outcome.stopped and (outcome.responses, server.calls) == ({}, 1)


def test_openai_itself_needs_a_key_but_no_network_for_its_identity(bench):
    provider = provider_for(GPT)
    assert provider.identify(bench.store, None, False) == {"provider": "openai", "name": "gpt-4o"}
    with pytest.raises(Stopped, match="OPENAI_API_KEY"):
        provider.open(Context({}, bench.store, None, print))


def test_identity_follows_what_the_server_serves(server):
    server.models = [{"id": "mine", "root": "first", "permission": [{"id": "1"}]}, "other"]
    first = identify(server.url)
    assert first == {
        "provider": "openai",
        "name": "mine",
        "address": server.url,
        "serves": {"id": "mine", "root": "first"},
    }
    server.models = [{"id": "mine", "root": "first", "permission": [{"id": "2"}]}]
    assert identify(server.url.replace("://", "://me:secret@") + "/?key=secret") == first
    server.models = [{"id": "mine", "root": "second"}]
    assert identify(server.url, first) != first
    server.models = ["only.gguf"]
    assert identify(server.url)["serves"] == {"id": "only.gguf"}


def test_identity_tolerates_a_missing_or_broken_list(server):
    plain = {"provider": "openai", "name": "mine", "address": server.url}
    for models in (None, [], ["one", "another"], ["mine"]):
        server.models = models
        assert identify(server.url) == plain
    server.inject(Reply(b"<html>"), Reply({"data": 7}), error(403), *[error(503)] * 4, on="list_models")
    assert [identify(server.url) for _ in range(3)] == [plain] * 3
    with pytest.raises(Stopped, match=r"HTTP 503.*--revision"):
        identify(server.url)
    known = plain | {"serves": {"root": "first"}}
    server.inject(error(403), on="list_models")
    assert [identify(server.url, known) for _ in range(2)] == [None, None]


def test_identity_without_a_network(server):
    known = identify(server.url)
    assert identify(server.url, known, online=False) == known
    assert identify(server.url + "/other", known, online=False) is None
    assert identify(server.url, revision="v1") == {"provider": "openai", "name": "mine", "revision": "v1"}
    assert server.requests["list_models"] == 1
    with OpenAIServer() as gone:
        pass
    assert identify(gone.url) is None


def test_an_address_from_the_environment_enters_the_identity(bench, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert identify(None)["address"] == server.url
    assert bench.one(server, base_url=None).finish == "stop"


@pytest.mark.parametrize("url", ["http://", "http://me:secret@host:port/v1", "http://[secret/v1"])
def test_a_malformed_address_is_refused_unseen(url):
    with pytest.raises(EgoqaError, match="must look like") as caught:
        provider_for(GPT, base_url=url)
    assert "secret" not in str(caught.value)
