"""Servers of the user's own: whose weights answer, whether they get the whole prompt, and which key they get."""

import json
from pathlib import Path

import pytest

from egoqa import api
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError, Stopped
from egoqa.harness.core.chat import Response, Usage, say
from egoqa.harness.core.settings import Settings
from egoqa.harness.models.cached import CachedModel, entry, identity_note
from egoqa.harness.models.resolver import provider_for, resolve
from kit.data import make_egocross
from kit.servers import AnthropicServer, GeminiServer, OpenAIServer, Reply
from kit.servers_base import error
from kit.servers_bench import GPT, MODELS, Bench
from kit.videos import video_part, write_video

META = {"n_vocab": 49280, "n_ctx": 4096, "n_embd": 576, "n_params": 162974016, "size": 326018304}
LLAMA = {"id": "a.gguf", "aliases": ["a.gguf"], "owned_by": "llamacpp", "meta": META}
ROUTED = {"id": "mine", "canonical_slug": "mine-2026", "benchmarks": {"elo": 1}, "top_provider": {"name": "x"}}
PULLED = {"id": "mine:latest", "owned_by": "library", "created": 1}


@pytest.fixture(autouse=True)
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.fixture
def data(tmp_path):
    return make_egocross(tmp_path / "data", questions=8)


def identity(store, url):
    model = CachedModel(provider_for("openai/mine", base_url=url), store, online=True)
    model.remember()
    return model.identity


def remember_from_first_release(store, url, serves):
    old = {"provider": "openai", "name": "mine", "address": url} | ({"serves": serves} if serves else {})
    store.set_notes(
        {identity_note(provider_for("openai/mine", base_url=url).spec): {"identity": old, "trained_on": []}}
    )
    return old


@pytest.mark.parametrize(
    ("before", "serves", "after"),
    [
        ([LLAMA], LLAMA, [LLAMA | {"id": "alias", "aliases": ["alias"], "meta": META | {"n_ctx": 512}}]),
        ([ROUTED, "other"], ROUTED, [ROUTED | {"benchmarks": {"elo": 2}, "top_provider": {}}, "other"]),
        ([PULLED], {"id": "mine:latest", "owned_by": "library"}, [PULLED, "other:latest"]),
        ([PULLED, "other:latest"], None, [PULLED]),
    ],
)
def test_identity_ignores_flags_rankings_other_models_and_the_hosts_spelling(server, tmp_path, before, serves, after):
    server.pages["props"], localhost = {"model_path": "a.gguf"}, server.url.replace("127.0.0.1", "localhost")
    with Store(tmp_path / "new") as new, Store(tmp_path / "old") as old:
        server.models = before
        expected = [identity(new, localhost), remember_from_first_release(old, localhost, serves)]
        for server.models in (before, after):
            for url in (server.url, localhost):
                assert [identity(store, url) for store in (new, old)] == expected


def test_going_back_to_earlier_weights_finds_the_first_releases_identities(server, bench):
    second = LLAMA | {"id": "b.gguf", "aliases": ["b.gguf"]}
    latest = remember_from_first_release(bench.store, server.url, second)
    server.models = [LLAMA]
    assert identity(bench.store, server.url) == latest | {"serves": LLAMA}
    server.models = [second | {"meta": META | {"n_ctx": 512}}]
    assert identity(bench.store, server.url) == latest


@pytest.mark.parametrize("frame_tokens", [64, 2000])
@pytest.mark.parametrize("counts", [(135,) * 4, (3, 9, 31, 20)])
def test_a_server_that_cuts_prompts_stops_the_run_and_an_honest_one_does_not(bench, server, frame_tokens, counts):
    jobs = [job for n, frames in enumerate(counts) for job in bench.jobs(1, f"{frames}-{n}", frames=frames)]
    server.image_tokens, server.context = frame_tokens, 30 * frame_tokens + 40
    outcome = bench.complete(server, jobs, model="openai/mine")
    assert "silently cuts prompts" in outcome.stopped
    assert not outcome.responses
    server.context, server.probes = None, 0
    assert len(bench.complete(server, jobs, model="openai/mine", concurrency=1).responses) == 4
    assert server.probes == 4  # two halves, and once the cost of the template and of a frame


@pytest.mark.parametrize("frame_tokens", [64, 700])
def test_a_server_that_drops_the_middle_of_a_prompt_stops_the_run(bench, server, frame_tokens):
    frame = bench.image(size=(640, 480))
    turns = [(say("user", *[frame] * 6, f"Example {n}?"), say("assistant", "A")) for n in range(5)]
    job = bench.job(say("system", "Look."), *(turn for pair in turns for turn in pair), say("user", frame, "Why?"))
    server.image_tokens, server.keeps_start = frame_tokens, True
    for frames in (30, 22, 15, 9):
        server.context = frames * frame_tokens
        assert "silently cuts" in bench.complete(server, [job], model="openai/mine").stopped
    server.context = 32 * frame_tokens
    assert bench.one(server, job, model="openai/mine")


def test_cuts_are_noticed_in_a_video_in_text_and_in_a_short_prompt_on_ollama(bench, server, tmp_path):
    write_video(tmp_path / "clip.mp4")
    video = bench.job(say("user", video_part(tmp_path / "clip.mp4", frames=6), "Why?"))
    text = bench.job(say("user", "Long. " * 900), say("assistant", "Longer. " * 900), say("user", "Why?"))
    server.image_tokens, server.context = 500, 2000
    for job in (video, text):
        assert "silently cuts" in bench.complete(server, [job], model="openai/mine").stopped
    server.image_tokens, server.context = 64, 300
    assert "OLLAMA_CONTEXT_LENGTH" in bench.complete(server, [video], model="ollama/mine").stopped


def test_a_count_is_taken_from_a_reply_with_no_output(bench, server):
    empty = {"choices": [{"message": {"content": ""}}], "usage": {"prompt_tokens": 1500, "completion_tokens": 0}}
    server.fault = lambda number, body: Reply(empty) if body["max_tokens"] == 1 else None
    assert bench.one(server, bench.jobs(1, frames=20)[0], model="openai/mine").retried[0] == Usage(1500)


def test_a_server_that_refuses_a_limit_of_one_token_is_still_checked(bench, server):
    server.fault = lambda number, body: error(400, "max_tokens was reached") if body["max_tokens"] == 1 else None
    assert bench.one(server, bench.jobs(1, frames=20)[0], model="openai/mine").retried
    server.context = 1500
    assert "silently cuts" in bench.complete(server, bench.jobs(1, frames=20), model="openai/mine").stopped


def test_a_fixed_count_is_not_taken_for_a_cut(bench, server):
    server.usage = lambda body: {"prompt_tokens": 5000, "completion_tokens": 5}
    outcome = bench.complete(server, bench.jobs(3, frames=9), model="openai/mine")
    assert len(outcome.responses) == 3 and "do not rise with the frames" in outcome.notices[0]


def test_nothing_from_a_cut_prompt_is_reused_once_the_context_is_raised(run, options, server):
    server.image_tokens, server.context = 1100, 2000
    with pytest.raises(Stopped, match="silently cuts"):
        run(timestamps="all", type="action temporal localization")
    assert api.cache_info(options["cache"])["calls"] == 0


@pytest.mark.parametrize(
    "fault",
    [
        Response("", Usage(9)),
        Response("", Usage(9, output=5)),
        Response("", Usage(9), "blocked", reason="MALFORMED_RESPONSE"),
    ],
)
def test_a_fault_that_the_first_release_stored_is_asked_again_once(run, options, server, fault):
    [key] = run(limit=1, cache="other", out="other-run").calls
    with Store(options["cache"]) as store:
        store.add({key: entry(options["model"], fault.to_json())})
    assert [run(limit=1, out=out).records[0].status for out in "ab"] == ["answered"] * 2 and server.calls == 2


def test_a_saved_run_with_a_stored_fault_replays_and_is_mended_by_running_it_again(run, server, monkeypatch):
    empty = {"choices": [{"message": {"content": ""}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 9}}
    with monkeypatch.context() as first_release:
        first_release.setattr("egoqa.harness.models.openai.backend.answered", lambda response: response)
        server.inject(Reply(empty))
        assert sum(record.prediction is None for record in run(out="old").records) == 1
    assert api.replay("old").ok
    mended = run(out="old")
    assert mended.spent.calls == 1 and all(record.prediction for record in api.read_run("old").records)
    assert api.replay("old").ok


def test_a_reply_that_is_really_empty_is_paid_for_once(run, server):
    server.reply = lambda body: ""
    assert [run(limit=2, out=out).spent.calls for out in "ab"] == [2, 0]


@pytest.mark.parametrize("kind", MODELS)
def test_a_vendors_key_goes_only_where_the_user_says(bench, monkeypatch, kind):
    for name in ("OPENAI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "vendor-secret")
    for vendor in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Token: vendor-secret\nAuthorization: Bearer vendor-secret")
    monkeypatch.setenv("MINE", "my-own-key")
    with kind() as server:
        provider_for(MODELS[kind], base_url=server.url).is_listed()
        assert "vendor-secret" not in str(server.last.headers)
        bench.one(server)
        assert "vendor-secret" not in str(server.last.headers)
        server.key = "my-own-key"
        assert "--api-key-env" in bench.complete(server, bench.jobs(1)).stopped
        bench.one(server, api_key_env="MINE")


@pytest.mark.parametrize(
    ("provider", "variable"),
    [("openrouter", "OPENROUTER_BASE_URL"), ("azure", "AZURE_OPENAI_ENDPOINT"), ("ollama", "OLLAMA_HOST")],
)
def test_openais_own_headers_go_to_no_other_service(bench, server, monkeypatch, provider, variable):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: vendor-secret")
    monkeypatch.setenv(variable, server.url)
    bench.one(server, model=f"{provider}/mine", base_url=None)
    assert "vendor-secret" not in str(server.last.headers)


def test_vertex_credentials_do_not_go_to_another_server(bench, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "lab")
    monkeypatch.setenv("CLOUDSDK_AUTH_ACCESS_TOKEN", "vendor-secret")
    monkeypatch.setenv("GOOGLE_API_KEY", "vendor-secret")
    with GeminiServer() as server:
        bench.one(server, model="vertex/gemini-3.1-pro-preview")
    assert "vendor-secret" not in str(server.last.headers)


@pytest.mark.parametrize(
    ("url", "trusted"),
    [
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://notapi.openai.com/v1", False),
    ],
)
def test_only_https_to_the_vendors_own_hosts_counts_as_the_vendor(url, trusted):
    assert provider_for(GPT, base_url=url).key_names() == (("OPENAI_API_KEY",) if trusted else ())


def test_each_server_of_a_run_gets_its_own_key(run, server, monkeypatch, without_metrics):
    monkeypatch.setenv("MAIN", "main-key")
    monkeypatch.setenv("JUDGE", "judge-key")
    server.key = "main-key"
    with AnthropicServer(lambda body: '{"correct": true, "score": 5}', key="judge-key") as other:
        judge = f"anthropic/claude-haiku-5-5@{other.url}"
        assert run("egocross-open", judge=judge, api_key_env=["MAIN", "anthropic/claude-haiku-5-5=JUDGE"]).complete


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"api_key_env": "MINE", "base_url": None}, "is for --base-url"),
        ({"api_key_env": ["MINE", "OTHER"]}, "given twice"),
        ({"api_key_env": "sk-Secret123"}, "and not the key"),
        ({"api_key_env": "UNSET"}, "needs a key in UNSET"),
    ],
)
def test_a_key_option_that_cannot_work_is_refused(run, settings, complaint):
    with pytest.raises(EgoqaError, match=complaint) as caught:
        run(**settings)
    assert "Secret" not in str(caught.value)


def test_a_judge_shares_the_server_only_if_it_is_the_same_model_or_listed(server, monkeypatch):
    server.models = [LLAMA]
    settings = Settings(model="openai/mine", base_url=server.url)

    def address(judge):
        return resolve(judge, settings, online=True).spec.address

    assert (address("openai/mine"), address(GPT), address(f"{GPT}@{server.url}")) == (server.url, None, server.url)
    with pytest.raises(EgoqaError, match="does not list openai/other"):
        address("openai/other")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(EgoqaError, match="does not list openai/gpt-4o"):
        address(GPT)
    server.models = ["mine", "other"]
    assert address("openai/other") == server.url


def test_a_server_on_this_machine_costs_nothing_and_asks_for_no_price(egoqa, options, server):
    server.usage = lambda body: None
    command = ["run", "egocross", *(f"--{name.replace('_', '-')}={value}" for name, value in options.items())]
    output = egoqa(*command, "--out", "run", "--budget", 0).output
    assert "--prices" not in output and json.loads(egoqa("replay", "run", "--json").stdout)["usd"] == 0


@pytest.mark.parametrize("name", ["claude-sonnet-5-6", "gemini/gemini-3.1-pro-preview", "openai/gpt-6-luna"])
def test_a_proxy_on_this_machine_does_not_make_a_vendors_model_free(run, server, name):
    with pytest.raises(EgoqaError, match="price"):
        run(model=f"openai/{name}", budget=1)
    assert not server.calls


def test_a_malformed_address_is_refused(egoqa):
    assert "must look like" in egoqa("models", GPT, "--base-url", "http://[::1:8000/v1", status=1).output


def test_models_lists_what_is_known(egoqa, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "a-secret")
    rows = {row["model"]: row for row in json.loads(egoqa("models", "--json").stdout)["models"]}
    assert all(row["price"] for row in rows.values())
    assert [rows[name]["key_is_set"] for name in MODELS.values()] == [False, True, False]
    printed = egoqa("models").output + egoqa("models", GPT).output
    assert all(text in printed for text in ("OPENAI_API_KEY, which is not set", "128,000 tokens", "2027-01-14"))
    assert "a-secret" not in printed and "not a hosted model" in egoqa("models", "hf/x", status=1).output


@pytest.mark.parametrize(("kind", "model"), [*list(MODELS.items())[1:], (OpenAIServer, "openai/gpt-6-luna")])
def test_a_check_says_whether_images_usage_and_caching_work(egoqa, monkeypatch, kind, model):
    monkeypatch.setattr("random.sample", lambda colours, count: ["blue", "red"])
    with kind(lambda body: "Blue, then red.") as server:
        command = ["models", model, "--check", "--base-url", server.url]
        found = json.loads(egoqa(*command, "--json").stdout)
        assert found["images"] and found["usage"] and found["caching"] and 0 < found["usd"] < 0.02
        server.reply = lambda body: "I see no image."
        assert "I see no image." in egoqa(*command, status=1).output


def test_dashscope_is_asked_for_no_more_log_probabilities_than_it_gives(run):
    assert run(model="openai/qwen3-vl-plus", answer_by="logprobs", limit=1).records[0].status == "answered"


def test_a_server_that_shares_its_tokens_among_the_frames_can_be_vouched_for(bench, server, monkeypatch):
    server.usage = lambda body: {"prompt_tokens": 6000 if "image_url" in str(body) else 9, "completion_tokens": 1}
    assert "refuses_long_prompts" in bench.complete(server, bench.jobs(1, frames=8), model="openai/mine").stopped
    Path("facts.toml").write_text("[[model]]\nmatch = 'openai/mine'\nrefuses_long_prompts = true")
    monkeypatch.setenv("EGOQA_MODELS", "facts.toml")
    assert bench.one(server, bench.jobs(1, frames=8)[0], model="openai/mine")
