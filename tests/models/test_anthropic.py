import pytest

from egoqa.errors import Stopped
from egoqa.harness.core.chat import Response, Usage, say
from egoqa.harness.models.base import Context
from egoqa.harness.models.resolver import provider_for
from kit.servers import AnthropicServer, Reply
from kit.servers_bench import CLAUDE, Bench


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.fixture
def server():
    with AnthropicServer() as running:
        yield running


def message(ended, text=None, **usage):
    content = [] if text is None else [{"type": "text", "text": text}]
    return Reply({"content": content, "stop_reason": ended, "usage": {"input_tokens": 10} | usage})


def test_a_request_carries_its_turns_frames_and_settings(bench, server):
    turns = (
        say("system", "Be brief."),
        say("user", bench.image(), " ", "One?"),
        say("assistant", "A"),
        say("user", "Two?"),
    )
    response = bench.one(server, bench.job(*turns, seed=7, max_tokens=30_000, thinking="high"))
    (body,) = server.bodies
    assert body.pop("system") == [{"type": "text", "text": "Be brief."}]
    assert [[block["type"] for block in turn["content"]] for turn in body.pop("messages")] == [
        ["image", "text"],
        ["text"],
        ["text"],
    ]
    thinking = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
    assert body == {"model": "claude-sonnet-5-6", "max_tokens": 30_000} | thinking
    assert "Perhaps" not in response.text and response.usage == Usage(10, 0, 5, 50)


def test_an_older_model_gets_a_thinking_budget(bench, server):
    bench.one(server, bench.job(thinking="high", max_tokens=3000), model="anthropic/claude-haiku-4-5")
    assert server.bodies[0]["thinking"] == {"type": "enabled", "budget_tokens": 1500}


def test_cache_reads_and_writes_are_part_of_the_input(bench, server):
    counts = {"cache_read_input_tokens": 600, "cache_creation_input_tokens": 90, "output_tokens": 25}
    server.inject(message("end_turn", "A", **counts, output_tokens_details={"thinking_tokens": 20}))
    assert bench.one(server).usage == Usage(700, 600, 5, 20, 90)


def test_a_write_costs_more_in_a_batch_job_where_it_lasts_an_hour(bench, server):
    bench.complete(server, bench.about_clips(1, 3), batch=True)
    assert server.bodies[0]["messages"][0]["content"][-2]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    written = Usage(1_000_000, cache_write=1_000_000)
    costs = [bench.prices.cost(CLAUDE, Response("", written, batch=batch)).total for batch in (False, True)]
    assert costs == pytest.approx([2 * 1.25, 2 * 2 / 2])


@pytest.mark.parametrize(
    ("reply", "finish", "tries"),
    [
        (message("refusal"), "blocked", 1),
        (message("max_tokens", output_tokens=9), "length", 1),
        (message("model_context_window_exceeded", "The", output_tokens=1), "length", 1),
        (message("end_turn", output_tokens=0), "stop", 2),
        (message("pause_turn", "The", output_tokens=1), "stop", 2),
    ],
)
def test_how_a_reply_ends(bench, server, reply, finish, tries):
    server.inject(reply)
    assert (bench.one(server).finish, server.requests["chat"]) == (finish, tries)


def test_a_request_over_32_mb_goes_by_uploads_and_many_frames_keep_within_2000_pixels(bench, server):
    heavy, wide = bench.image("noise", (480, 400), noise=True), bench.image("wide", (3840, 200))
    bench.one(server, bench.job(say("user", *[heavy] * 130, wide, "Which?")))
    assert server.requests["upload"] == 2


def test_anthropic_itself_needs_a_key(bench):
    with pytest.raises(Stopped, match="ANTHROPIC_API_KEY"):
        provider_for(CLAUDE).open(Context({}, bench.store, None, print))
