"""Paying for a shared prefix once, and sending a frame no larger or more often than is needed."""

import base64
import io

import pytest
from PIL import Image as Pillow

from egoqa import api
from egoqa.harness.core.chat import say
from egoqa.harness.models.hosted import content
from egoqa.harness.models.resolver import provider_for
from egoqa.harness.report.transcript import record_rows
from kit.data import make_egocross
from kit.servers import AnthropicServer, GeminiServer, OpenAIServer, error
from kit.servers_bench import CLAUDE, GPT, LUNA, PRO, Bench
from kit.servers_openai import parts
from kit.videos import write_qaego4d

SERVICES = {LUNA: OpenAIServer, PRO: GeminiServer, CLAUDE: AnthropicServer}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.fixture(params=SERVICES)
def model(request):
    return request.param


@pytest.fixture
def server(model):
    with SERVICES[model]() as running:
        running.image_tokens = 360  # what GPT-6 bills for the bench's 640x480
        yield running


def input_dollars(bench, model, responses):
    costs = [bench.prices.cost(model, response) for response in responses]
    return sum(cost.total - cost.output - cost.thinking for cost in costs)


def converse(bench, examples, make):
    """A dialogue as RD builds it, and then five questions behind it. `make` gets each round's jobs."""
    history = [say("system", "You watch footage.")]
    for number in range(examples):
        frames = [bench.image(f"example{number}-{n}", (640, 480)) for n in range(5)]
        for turn in (say("user", *frames, "Which?"), say("user", "Wrong. Why?")):
            make([bench.job(*history, turn, shared=len(history), phase="dialogue", label=f"turn {len(history)}")])
            history += [turn, say("assistant", f"Reply {len(history)}")]
    make([bench.job(*history, say("user", f"Question {n}?"), shared=len(history), label=str(n)) for n in range(5)])


@pytest.mark.parametrize("batch", [False, True])
def test_a_clip_is_paid_for_once_as_the_estimate_says(bench, server, model, batch):
    jobs = bench.about_clips(2, 18)
    shared = bench.complete(server, jobs, model=model, batch=batch)
    plain = bench.complete(server, jobs, model=model, batch=batch, context_cache=False)
    assert plain.total("cached") == plain.total("cache_write") == 0
    assert {k: r.text for k, r in shared.responses.items()} == {k: r.text for k, r in plain.responses.items()}
    dollars = [input_dollars(bench, model, outcome.responses.values()) for outcome in (shared, plain)]
    assert dollars[0] < (0.35 if batch else 0.2) * dollars[1]
    estimate = provider_for(model, batch=batch).estimate(jobs, bench.prices)
    for name in ("cached", "cache_write", "cache_created"):
        assert sum(getattr(usage, name) for usage in estimate) == pytest.approx(shared.total(name), rel=0.03)


def test_nothing_is_written_that_no_call_reads(bench, server, model):
    outcome = bench.complete(server, bench.about_clips(3, 1), model=model)
    assert len(outcome.responses) == 3 and outcome.total("cache_write") == outcome.total("cache_created") == 0


def test_examples_and_a_clip_behind_them_are_each_paid_for_once(bench, server, model):
    examples = say("user", *[bench.image("example", (640, 480))] * 5, "Which?"), say("assistant", "A")
    jobs = [
        bench.job(*examples, job.request.messages[1], shared=2, label=job.label) for job in bench.about_clips(3, 6, 12)
    ]
    outcome = bench.complete(server, jobs, model=model)
    frame = outcome.responses["0.0"].usage.input / 17
    paid = (outcome.total("input") - outcome.total("cached") + outcome.total("cache_created")) / frame
    assert paid == pytest.approx(3 * 17 if model == PRO else 5 + 3 * 12, abs=1)  # Gemini's caches do not nest


def test_a_dialogue_is_not_paid_in_full_at_each_turn(bench, server, model):
    responses, estimates, provider = [], [], provider_for(model)
    backend = bench.open(server, model)

    def make(jobs):
        responses.extend(reply for results in backend.complete(jobs) for _, reply in results)
        estimates.extend(provider.estimate(jobs, bench.prices))

    converse(bench, 8, make)
    in_full = sum(response.usage.input for response in responses) * bench.prices.price(model).rates(0).input / 1e6
    assert input_dollars(bench, model, responses) < (0.4 if model == PRO else 0.25) * in_full
    for name in ("cached", "cache_write", "cache_created"):
        billed = sum(getattr(response.usage, name) for response in responses)
        assert sum(getattr(usage, name) for usage in estimates) == pytest.approx(billed, rel=0.03)
    assert not server.caches if model == PRO else server.cache.entries.keys() <= server.cache.read
    backend.close()


def test_a_dialogues_frames_are_encoded_once(bench, monkeypatch):
    encoded, encode = [], content.encode_image
    monkeypatch.setattr(content, "encode_image", lambda image, *rules: encoded.append(image) or encode(image, *rules))
    with OpenAIServer() as server:
        backend = bench.open(server, LUNA)
        converse(bench, 4, lambda jobs: list(backend.complete(jobs)))
        backend.close()
    assert len(encoded) == 20


@pytest.mark.parametrize("model", ["gemini/gemini-4-neon", CLAUDE])
def test_a_shared_frame_is_uploaded_once_or_else_sent_with_each_request(bench, model):
    frames = [bench.image(f"noise{n}", (320, 320), noise=True) for n in range(3)]
    jobs = [bench.job(say("user", *frames, f"Question {n}?"), label=str(n)) for n in range(8)]
    with (AnthropicServer if model == CLAUDE else GeminiServer)() as server:
        assert len(bench.complete(server, jobs, model=model).responses) == 8
        uploaded, server.received = server.received, 0
        assert len(server.files) == 3
        server.inject(*[error(404)] * 8, on="upload" if model == CLAUDE else "start_upload")
        outcome = bench.complete(server, jobs, model=model)
    assert len(outcome.responses) == 8 and "an upload failed" in outcome.notices[0] and server.received > 8 * uploaded


@pytest.mark.parametrize(
    ("model", "resolution", "size", "most_bytes"),
    [
        (GPT, None, (1365, 768), 262_144),
        (LUNA, None, (1920, 1080), 262_144),
        (LUNA, "low", (512, 288), 262_144),
        ("openai/mine", "low", (512, 288), 262_144),
        ("openai/mine", None, (1920, 1080), None),
    ],
)
def test_a_frame_goes_at_the_size_that_the_service_keeps(bench, model, resolution, size, most_bytes):
    Pillow.effect_noise((1920, 1080), 4).convert("RGB").save(bench.folder / "grainy.jpg", quality=95)
    with OpenAIServer() as server:
        bench.one(server, bench.job(say("user", bench.image("grainy")), media_resolution=resolution), model=model)
    sent = base64.b64decode(parts(server.bodies[0])[0]["image_url"]["url"].partition(",")[2])
    assert Pillow.open(io.BytesIO(sent)).size == size
    assert len(sent) <= most_bytes if most_bytes else sent == (bench.folder / "grainy.jpg").read_bytes()


def test_a_judge_pays_for_a_clip_once(tmp_path, without_metrics):
    data = write_qaego4d(tmp_path / "data", clips=1)
    with GeminiServer(lambda body: '{"correct": true, "score": 5}') as server:
        run = api.run("qaego4d-open", model=PRO, judge=PRO, base_url=server.url, data=data, video="none")
    tokens = api.summarize(run)["phases"]["judge"]["tokens"]
    assert len(server.made) == 1 and tokens["cached"] > 0.95 * tokens["input"]


@pytest.mark.parametrize(("limit", "batch"), [(1, False), (3, False), (3, True)])
def test_a_subset_from_a_larger_runs_cache_costs_what_it_would_cold(tmp_path, bench, server, model, limit, batch):
    data = write_qaego4d(tmp_path / "data", clips=1)
    server.image_tokens = 146

    def cost(cache, **subset):
        settings = {"model": model, "base_url": server.url, "data": data, "max_frames": 8, "batch": batch}
        run = api.run("qaego4d-close", **settings, cache=cache, out=f"{cache}{len(subset)}", **subset)
        usd = api.summarize(run)["usd"]
        assert sum(row["usd"] for row in record_rows(run)) == pytest.approx(usd)
        return usd, run.spent.calls

    cold = cost("cold", limit=limit, shuffles=1)[0]
    if model != PRO:
        server.cache.entries.clear()
    cost("large", shuffles=6)
    assert cost("large", limit=limit, shuffles=1) == (pytest.approx(cold, rel=0.02), 0)


@pytest.mark.parametrize("model", [LUNA, PRO])
def test_the_flex_tier_halves_the_price_of_dialogues_and_answers(tmp_path, bench, server, model):
    settings = {"model": model, "base_url": server.url, "data": make_egocross(tmp_path / "data"), "method": "rd"}
    settings |= {"context_cache": False}
    estimates = [api.estimate("egocross", flex=flex, **settings)["usd"] for flex in (False, True)]
    runs = [
        api.run("egocross", flex=flex, cache=f"cache{flex}", out=f"run{flex}", **settings) for flex in (False, True)
    ]
    assert estimates[0] == pytest.approx(2 * estimates[1])
    assert runs[0].spent.usd == pytest.approx(2 * runs[1].spent.usd)
