import math

import pytest

from egoqa.errors import Stopped
from egoqa.harness.core.chat import Usage, say
from egoqa.harness.models.base import Context
from egoqa.harness.models.resolver import provider_for
from kit.servers import GeminiServer, Reply, error
from kit.servers_bench import PRO, Bench

VERTEX = "vertex/gemini-3.1-pro-preview"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.fixture
def server():
    with GeminiServer() as running:
        yield running


def generated(finish, *parts, **candidate):
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 7, "thoughtsTokenCount": 4, "totalTokenCount": 17}
    candidate |= {"finishReason": finish, "content": {"parts": list(parts)}}
    return Reply({"candidates": [candidate], "usageMetadata": usage})


def test_a_request_carries_its_turns_frames_and_settings(bench, server):
    turns = say("system", "Be brief."), say("user", bench.image(), "One?"), say("assistant", "A"), say("user", "Two?")
    response = bench.one(server, bench.job(*turns, seed=7, max_tokens=900, thinking="high", media_resolution="low"))
    (body,) = server.bodies
    assert server.last.path == "/v1beta/models/gemini-3.1-pro-preview:generateContent"
    assert body["systemInstruction"]["parts"] == [{"text": "Be brief."}]
    assert [turn["role"] for turn in body["contents"]] == ["user", "model", "user"]
    assert body["contents"][0]["parts"][0]["inlineData"]["mimeType"] == "image/jpeg"
    assert body["generationConfig"] == {
        "maxOutputTokens": 900,
        "seed": 7,
        "thinkingConfig": {"thinkingLevel": "HIGH"},
        "mediaResolution": "MEDIA_RESOLUTION_LOW",
    }
    assert (response.usage, response.version) == (Usage(284, 0, 5, 50), "gemini-3.1-pro-preview")


def test_each_family_gets_its_own_settings(bench, server):
    assert provider_for(PRO).defaults() == {"support_frames": 5, "max_tokens": 8192, "thinking": "low"}
    bench.one(server, bench.job(thinking="high", max_tokens=1000), model="vertex/gemini-2.5-flash")
    bench.one(server, model="gemini/gemini-3.1-flash-image")
    older, image = (body["generationConfig"] for body in server.bodies)
    assert older["thinkingConfig"] == {"thinkingBudget": 500}
    assert image == {"maxOutputTokens": 8192, "responseModalities": ["TEXT"]}


def test_thinking_that_uses_up_the_limit_is_cut_off_and_billed(bench, server):
    response = bench.one(server, bench.job(label="Why is that?", max_tokens=16))
    assert (response.text, response.finish, response.usage) == ("", "length", Usage(3, thinking=16))


@pytest.mark.parametrize(
    ("reply", "finish", "reason"),
    [
        (
            Reply({"promptFeedback": {"blockReason": "OTHER"}, "usageMetadata": {"promptTokenCount": 10}}),
            "blocked",
            "OTHER",
        ),
        (generated("IMAGE_SAFETY"), "blocked", "IMAGE_SAFETY"),
        (generated("CONTINUATION", {"text": "Final"}, continuationToken="bW9yZQ=="), "length", None),
    ],
)
def test_blocked_and_unfinished_replies_are_billed_once(bench, server, reply, finish, reason):
    server.inject(reply)
    response = bench.one(server)
    assert (response.finish, response.reason, response.usage.input, server.requests["chat"]) == (finish, reason, 10, 1)


@pytest.mark.parametrize(
    "fault",
    [
        Reply({"usageMetadata": {"promptTokenCount": 10}}),
        Reply({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 10}}),
        generated("MALFORMED_RESPONSE", {"text": "Final Answer: A"}),
        generated("MISSING_THOUGHT_SIGNATURE"),
        generated("NOT_YET_INVENTED"),
    ],
)
@pytest.mark.filterwarnings("ignore:NOT_YET_INVENTED")
def test_a_fault_of_the_service_is_asked_again_and_billed(bench, server, fault):
    server.inject(fault)
    response = bench.one(server)
    assert (response.finish, [usage.input for usage in response.retried], server.calls) == ("stop", [10], 1)


def test_a_disabled_account_stops_the_run(bench, server):
    server.inject(generated("PUP_LIMITED_DISABLED"))
    outcome = bench.complete(server, bench.jobs(5), concurrency=1)
    assert "disabled the account" in outcome.stopped and not outcome.responses


def test_a_short_timeout_does_not_become_a_deadline_that_is_refused(bench, server):
    assert bench.complete(server, bench.jobs(3, support=5), timeout=3).total("cached") and not server.caches


def test_thoughts_stay_out_of_the_text_and_are_counted_once(bench, server):
    server.inject(generated("STOP", {"text": "Perhaps A.", "thought": True}, {"text": "Final "}, {"text": "Answer: B"}))
    response = bench.one(server)
    assert (response.text, response.usage) == ("Final Answer: B", Usage(10, 0, 3, 4))


def test_letters_probabilities(bench, server):
    top = [{"token": "A", "logProbability": math.log(0.5)}, {"token": " A", "logProbability": math.log(0.25)}]
    server.inject(generated("STOP", {"text": "A"}, logprobsResult={"topCandidates": [{"candidates": top}]}))
    job, model = bench.job(choices=("A", "B")), "vertex/gemini-2.5-flash"
    assert bench.one(server, job, model=model).values == pytest.approx({"A": math.log(0.75)})
    assert "--answer-by logprobs" in bench.complete(server, [job], model=model).stopped


def test_a_missed_deadline_is_lengthened(bench, server):
    server.inject(error(504))
    bench.one(server, timeout=20)
    assert server.last.headers["X-Server-Timeout"] == "40"


def test_vertex_with_a_project_and_a_token(bench, server, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "lab")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "europe-west4")
    monkeypatch.setenv("CLOUDSDK_AUTH_ACCESS_TOKEN", "dummy-token")
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", server.url)
    server.key = "dummy-token"
    outcome = bench.complete(server, bench.jobs(3, support=5), model=VERTEX)
    assert len(outcome.responses) == 3 and outcome.total("cached") and not server.caches
    assert server.last.path.startswith("/v1beta1/projects/lab/locations/europe-west4/cachedContents/")


def test_vertex_with_a_key(bench, server, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "dummy-key")
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", server.url)
    server.key = "dummy-key"
    bench.one(server, model=VERTEX)
    assert server.last.path == "/v1beta1/publishers/google/models/gemini-3.1-pro-preview:generateContent"


@pytest.mark.parametrize(("model", "variable"), [(PRO, "GEMINI_API_KEY"), (VERTEX, "GOOGLE_CLOUD_PROJECT")])
def test_google_itself_needs_credentials(bench, model, variable):
    with pytest.raises(Stopped, match=variable):
        provider_for(model).open(Context({}, bench.store, None, print))


def test_the_environment_cannot_change_the_service_unnoticed(bench, server, monkeypatch):
    official = provider_for(PRO).identify(None, None, False)
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    monkeypatch.setenv("GOOGLE_GENAI_API_VERSION", "v1")
    assert provider_for(PRO).identify(None, None, False) == official | {"address": server.url}
    bench.one(server, base_url=None)
    assert server.last.path.startswith("/v1beta/models/")
