"""What is known about hosted models before any call."""

import re
import subprocess
import sys
import time
from dataclasses import replace
from datetime import date

import pytest

from egoqa import api
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Decoding, Video, say
from egoqa.harness.models.hosted.lifecycle import Retired, retirement, successor
from egoqa.harness.models.resolver import provider_for
from egoqa.harness.money import prices
from egoqa.harness.money.prices import list_price
from kit.servers import GeminiServer
from kit.servers_bench import CLAUDE, GPT, LUNA, PRO, Bench


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(prices, "today", lambda: date(2026, 12, 31))
    return Bench(tmp_path, monkeypatch)


def test_retirement_goes_by_the_day():
    assert retirement(GPT, date(2027, 1, 13)) is None
    assert "on 2027-01-14; its successor is openai/gpt-6-luna" in retirement(GPT, date(2027, 1, 14))
    assert "in 2025-09" in retirement("gemini/gemini-1.5-pro-002", date(2026, 1, 1))
    assert retirement("gemini/gemini-3.1-flash-image", date(2030, 1, 1)) is None


def test_a_retired_model_is_refused_except_on_another_server(bench):
    model = "gemini/gemini-3.1-flash-image-preview"
    with pytest.raises(EgoqaError, match=r"2026-06-25.*gemini/gemini-3\.1-flash-image$"):
        provider_for(model).check(bench.job())
    provider_for(model, base_url="http://127.0.0.1:1").check(bench.job())


@pytest.mark.parametrize(
    ("model", "remark"),
    [
        ("gemini/gemini-2.5-pro", "with gemini/gemini-3.8-flash"),
        (GPT, "will be shut down"),
        ("vertex/gemini-2.0-flash", "may"),
    ],
)
def test_remarks_tell_of_rerouting_and_shutdowns(bench, model, remark):
    assert remark in provider_for(model).remarks({})[0]
    assert provider_for("vertex/gemini-2.5-pro").remarks({}) == []


@pytest.mark.parametrize(
    ("model", "fit", "too_many"),
    [(GPT, 91, 141), ("openai/gpt-4o-mini", 91, 141), ("gemini/gemini-3.1-flash-image", 116, 118)],
)
def test_the_context_limit_is_checked(bench, model, fit, too_many):
    frame, provider = bench.image("wide", (1280, 720)), provider_for(model)
    provider.check_sizes([bench.job(say("user", *[frame] * fit))])
    with pytest.raises(EgoqaError, match=r"q7: too large.*--max-frames"):
        provider.check_sizes([bench.job(say("user", *[frame] * too_many), label="q7")])
    provider.check_sizes([bench.job(say("user", *[frame] * too_many), media_resolution="low")])


@pytest.mark.parametrize(("model", "counts"), [(GPT, (120, 141)), (LUNA, (160, 300))])
def test_a_refusal_names_a_max_pixels_with_which_every_call_fits(bench, model, counts):
    provider, frame = provider_for(model), bench.image("noise", (1920, 1080), noise=True)

    def check(max_pixels):
        jobs = [bench.job(say("user", *[replace(frame, max_pixels=max_pixels)] * n), label=f"q{n}") for n in counts]
        provider.check_sizes(jobs)

    with pytest.raises(EgoqaError, match=f"q{counts[1]} and 1 other call: too large") as caught:
        check(None)
    advised = int(re.search(r"--max-pixels (\d+)", str(caught.value))[1])
    check(advised)
    with pytest.raises(EgoqaError):
        check(advised + 20_000)


@pytest.mark.parametrize(
    ("model", "most"), [("vertex/gemini-3.1-flash-image", 14), ("anthropic/claude-haiku-4-5", 100)]
)
def test_too_many_frames_are_not_blamed_on_their_size(bench, model, most):
    provider_for(model).check_sizes([bench.job(say("user", *[bench.image()] * most))])
    with pytest.raises(EgoqaError, match=f"where {most} fit. Smaller frames would not help"):
        provider_for(model).check_sizes([bench.job(say("user", *[bench.image()] * (most + 1)))])


def test_a_name_that_another_model_answers_is_refused(bench):
    with pytest.raises(Retired, match=r"answers that name with gemini/gemini-3\.8-flash"):
        provider_for("gemini/gemini-2.5-pro").check(bench.job())
    assert (successor("gemini/gemini-2.5-pro"), successor(GPT), successor(PRO)) == (
        "gemini/gemini-3.8-flash",
        LUNA,
        None,
    )


@pytest.mark.parametrize(
    ("names", "defaults", "frame_tokens"),
    [
        ("openai/gpt-4o openai/GPT-4.1-mini openai/gpt-4o-thinking", (1024, 0.0, None), 1105),
        ("openai/o3 openai/gpt-5-mini openai/gpt-5.5-chat openai/gpt-6-luna", (8192, None, "low"), 920),
        ("openai/gpt-5-chat openai/Qwen/Qwen3-VL-4B openai/o3x", (2048, 0.0, None), 920),
        ("openai/Qwen3-VL-Thinking", (8192, None, None), 920),
        ("gemini/gemini-2.5-pro gemini/gemini-4-neon vertex/gemini-3.8-flash", (8192, None, "low"), 1120),
        ("gemini/gemini-3.1-flash-image gemini/gemma-4", (8192, None, None), 1120),
        ("vertex/gemini-2.5-flash-image", (8192, None, None), 2048),
        ("vertex/gemini-2.5-pro", (8192, 0.0, "low"), 2048),
        ("gemini/gemini-2.0-flash", (1024, 0.0, None), 2048),
    ],
)
def test_what_goes_into_prompts_and_keys_is_as_in_the_first_release(names, defaults, frame_tokens):
    for provider in map(provider_for, names.split()):
        found = tuple(map(provider.defaults().get, ("max_tokens", "temperature", "thinking")))
        assert (repr(found), provider.frame_tokens(None, Decoding())) == (repr(defaults), frame_tokens), provider.spec


def test_a_users_file_overrides_the_facts(bench, tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text(
        "[[model]]\nmatch = 'openai/gpt-4o'\nshutdown = false\ncontext = 500\n"
        "[[model]]\nmatch = 'gemini/gemini-3.5-flash-lite'\nstorage = { 2026-01-01 = 2.0 }"
    )
    monkeypatch.setenv("EGOQA_MODELS", "mine.toml")
    assert retirement(GPT, date(2030, 1, 1)) is None
    assert list_price("gemini/gemini-3.5-flash-lite", date(2027, 1, 1), bench.store).storage == 2.0
    with pytest.raises(EgoqaError, match="where 500 fit"):
        provider_for(GPT).check_sizes([bench.job()])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("context = 5", "needs `match`"),
        ("match = '('", "unterminated"),
        ("match = 'x'\ncontxt = 5", "unknown fact 'contxt'"),
        ("match = 'x'\ncontext = -5", "context"),
    ],
)
def test_a_bad_facts_file_is_named(tmp_path, monkeypatch, text, complaint):
    (tmp_path / "mine.toml").write_text(f"[[model]]\n{text}")
    monkeypatch.setenv("EGOQA_MODELS", "mine.toml")
    with pytest.raises(EgoqaError, match=f"mine.toml: .*{complaint}"):
        provider_for(GPT)


@pytest.mark.parametrize(
    ("model", "decoding", "advice"),
    [
        (PRO, {"choices": ("A", "B")}, "--answer-by logprobs"),
        ("openai/gpt-6-luna", {"choices": ("A", "B")}, "--answer-by logprobs"),
        (PRO, {"thinking": "none"}, "choose from low, medium, high"),
        (GPT, {"thinking": "low"}, "leave the option out"),
        (GPT, {"media_resolution": "medium"}, "choose from low, high"),
        ("gemini/gemini-3.5-flash-lite", {"choices": ("A", "B")}, "--answer-by logprobs"),
        ("gemini/gemini-4-neon", {"thinking": "minimal"}, "choose from low, medium, high"),
        ("gemini/gemini-4-neon", {"temperature": 0.0}, "ignores a temperature"),
        ("gemini/gemini-3.8-flash", {"temperature": 0.0}, "ignores a temperature"),
        ("vertex/gemini-3.6-flash", {"temperature": 0.7}, "ignores a temperature"),
        ("gemini/gemini-3.5-flash-lite", {"temperature": 0.0}, "ignores a temperature"),
        ("vertex/gemini-3.7-flash", {"thinking": "minimal"}, "choose from low, medium, high"),
        ("openai/gpt-6.2-sol", {"thinking": "none"}, "choose from low, medium, high"),
        ("openai/gpt-6.3-astra", {"thinking": "none"}, "choose from low, medium, high"),
        ("openai/gpt-5.5", {"thinking": "minimal"}, "choose from none, low, medium, high"),
        ("ollama/qwen3-vl:8b", {"thinking": "none"}, "leave the option out"),
        (LUNA, {"thinking": "minimal"}, "choose from none, low, medium, high"),
        (CLAUDE, {"temperature": 0.0}, "ignores a temperature"),
        (CLAUDE, {"media_resolution": "low"}, "leave the option out"),
        ("anthropic/claude-haiku-4-5", {"thinking": "low", "max_tokens": 500}, "raise --max-tokens"),
    ],
)
def test_settings_that_a_model_lacks_are_refused(bench, model, decoding, advice):
    with pytest.raises(EgoqaError, match=advice):
        provider_for(model).check(bench.job(**decoding))


@pytest.mark.parametrize("model", ["openai/gpt-6.2-sol", "openai/gpt-6.3-astra"])
def test_flex_is_refused_where_it_has_no_price(bench, model):
    provider_for(LUNA, flex=True).check(bench.job(thinking="none"))
    with pytest.raises(EgoqaError, match="no flex tier"):
        provider_for(model, flex=True).check(bench.job())


@pytest.mark.parametrize(("model", "limit"), [(LUNA, "922,000"), ("openai/gpt-5.2", "272,000")])
def test_the_input_limit_leaves_out_what_is_kept_for_output(bench, model, limit):
    with pytest.raises(EgoqaError, match=f"where {limit} fit"):
        provider_for(model).check_sizes([bench.job(say("user", "word" * 950_000))])


@pytest.mark.parametrize("name", ["gpt-5-mini", "gpt-5-nano-2025-08-07", "o3-mini", "gpt-4.1-nano"])
def test_small_models_that_are_shut_down_name_a_current_one(bench, name):
    with pytest.raises(Retired, match="its successor is openai/gpt-6"):
        provider_for(f"openai/{name}").check(bench.job())


def test_replies_that_were_cached_at_an_ignored_temperature_are_still_found(data, tmp_path, monkeypatch):
    (tmp_path / "then.toml").write_text("[[model]]\nmatch = 'gemini/'\ntakes_temperature = true")
    with GeminiServer() as server:
        settings = {"model": "gemini/gemini-3.8-flash", "base_url": server.url, "data": data}
        with monkeypatch.context() as then:
            then.setenv("EGOQA_MODELS", "then.toml")
            api.run("egocross", temperature=0.5, limit=4, out="own", **settings)
            api.run("egocross", protocol="paper", limit=4, **settings)
        assert api.replay("own").ok and api.run("egocross", temperature=0.5, limit=4, **settings).spent.calls == 0
        with pytest.raises(EgoqaError, match="ignores a temperature"):
            api.run("egocross", temperature=0.5, **settings)
        paper = api.run("egocross", protocol="paper", **settings)
    assert (paper.complete, paper.spent.calls) == (True, 4) and "ignores the temperature" in paper.header.remarks[0]
    assert "temperature" not in server.bodies[-1]["generationConfig"]


@pytest.mark.parametrize("name", ["qwen3-vl:8b", "qwen2.5vl", "hf.co/unsloth/Qwen3-VL-4B-Instruct-GGUF:Q4_K_M"])
def test_qwen_on_ollama_takes_1024_tokens_a_frame_and_one_call_at_a_time(bench, server, name):
    provider, jobs = provider_for(f"ollama/{name}"), bench.jobs(6)
    assert provider.size(jobs[0].request).image_tokens == 1024
    assert provider.frame_tokens(128_000, Decoding()) == 135  # what --dialogue-tokens counts is part of the prompts
    assert (provider.defaults()["max_tokens"], provider.defaults()["temperature"]) == (2048, 0.0)
    server.fault = lambda number, body: time.sleep(0.02)
    assert len(bench.complete(server, jobs, model=f"ollama/{name}").responses) == 6 and server.most_in_flight == 1
    remarks = " ".join(provider.remarks({}))
    assert "--concurrency" in remarks and ("always thinks" in remarks) == (name == "qwen3-vl:8b")


def test_vertex_refuses_a_batch_and_no_hosted_model_takes_an_adapter(bench, run):
    with pytest.raises(EgoqaError, match="leave out --batch"):
        provider_for("vertex/gemini-3.1-pro-preview", batch=True).check(bench.job())
    with pytest.raises(EgoqaError, match="--adapter"):
        run(adapter="folder")


@pytest.mark.parametrize(
    ("model", "resolution", "tokens"),
    [
        (GPT, None, 1105),
        (GPT, "low", 85),
        (LUNA, None, 2448),
        (CLAUDE, None, 2691),
        ("anthropic/claude-haiku-4-5", None, 1560),
        ("gemini/gemini-3.8-flash", None, 1120),
        (PRO, "medium", 560),
        ("gemini/gemini-2.5-pro", "low", 280),
        ("vertex/gemini-2.5-pro", "low", 64),
    ],
)
def test_a_frame_costs_what_the_vendor_documents(bench, model, resolution, tokens):
    frame = bench.image("wide", (1920, 1080))
    jobs = [bench.job(say("user", *[frame] * n), media_resolution=resolution) for n in (1, 2)]
    one, two = provider_for(model).estimate(jobs, bench.prices)
    assert two.input - one.input == tokens


def test_an_estimate_counts_video_frames_and_stays_within_the_output_limit(bench):
    job = bench.job(say("user", Video("digest", 32, 336)), max_tokens=320, thinking="low")
    (usage,) = provider_for(PRO).estimate([job], bench.prices)
    assert (usage.input // 1100, usage.thinking, usage.output) == (32, 300, 20)


def test_nothing_before_a_miss_imports_an_sdk():
    script = """
import sys
from egoqa.harness.core.chat import Request, say
from egoqa.harness.core.chat import Phase
from egoqa.harness.models.base import Job
from egoqa.harness.models.resolver import provider_for
from egoqa.harness.money.prices import PriceBook
job = Job("key", Request((say("user", "Why?"),)), Phase.ANSWERS, "q")
for model in ("openai/mine", "gemini/gemini-4-neon", "vertex/gemini-4-neon", "anthropic/claude-sonnet-5-6"):
    provider = provider_for(model)
    provider.identify(None, None, True), provider.defaults(), provider.check(job)
    provider.check_sizes([job]), provider.estimate([job], PriceBook(frozen=True))
print(sorted({"openai", "anthropic", "google.genai", "genai_prices", "PIL", "httpx2", "tenacity"} & sys.modules.keys()))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
