import json
from datetime import datetime

import genai_prices
import pytest

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Response, Usage
from egoqa.harness.money import prices
from egoqa.harness.money.prices import Cost, PriceBook
from kit.servers_bench import GPT, PRO

FLASH = "gemini/gemini-3.8-flash"


def call(day="2026-12-31", batch=False, **usage):
    return Response("", Usage(**usage), date=f"{day}T09:00:00+00:00", batch=batch)


def book(tmp_path, text, stored=None, name="prices.toml"):
    (tmp_path / name).write_text(text)
    return PriceBook(stored, tmp_path / name)


def test_each_kind_of_token_has_its_own_line():
    usage = {"input": 100_000, "cached": 60_000, "output": 100, "thinking": 1000, "cache_created": 10_000}
    cost = PriceBook().cost(PRO, call(**usage, storage_hours=2000))
    assert vars(cost) == pytest.approx(vars(Cost(0.08, 0.012, 0.0012, 0.012, 0.02, 0.009, 0.108 - 0.029)))
    assert (cost + cost).total == pytest.approx(2 * 0.1342)


@pytest.mark.parametrize("model", [PRO, FLASH, GPT, "openai/gpt-6-luna", "vertex/gemini-4-neon"])
@pytest.mark.parametrize("tokens", [200_000, 200_001, 300_000])
@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("day", ["2026-12-31", "2027-01-01"])
def test_totals_agree_with_genai_prices(model, tokens, batch, day):
    written = 7000 if "luna" in model else 0
    theirs = genai_prices.calc_price(
        genai_prices.Usage(
            input_tokens=tokens, cache_read_tokens=50_000, cache_write_tokens=written, output_tokens=900
        ),
        model.partition("/")[2],
        genai_request_timestamp=datetime.fromisoformat(f"{day}T09:00:00+00:00"),
        price_context={"processing": "batch"} if batch else None,
    )
    ours = PriceBook().cost(
        model, call(day, batch, input=tokens, cached=50_000, cache_write=written, output=100, thinking=800)
    )
    assert ours.total == pytest.approx(float(theirs.total_price))


@pytest.mark.parametrize(
    ("model", "tokens", "cached", "published"),
    [
        ("pro", 11.9e6, 0, 23.92),
        ("pro", 37.7e6, 25.2e6, 38.27),
        ("flash", 12.2e6, 0, 6.09),
        ("flash", 36.1e6, 0, 18.07),
    ],
)
def test_the_published_costs_follow_from_the_published_tokens_and_prices(tmp_path, model, tokens, cached, published):
    papers = book(tmp_path, f'["{PRO}"]\ncached = 0.5')
    name = PRO if model == "pro" else "gemini/gemini-3.1-flash-image-preview"
    question = call(input=round(tokens / 957), cached=round(cached / 957))
    assert sum([papers.cost(name, question)] * 957, Cost()).total == pytest.approx(published, rel=0.02)


@pytest.mark.parametrize(
    "model",
    [
        "hf/gpt-4o",
        "openai/Qwen/Qwen3-VL-4B",
        "openai/gpt-oss-20b",
        "openai/gpt-4o-mini-tuned",
        "gemini/my-gemini-1.5-pro",
    ],
)
def test_nobody_elses_price_is_borrowed(model):
    prices = PriceBook()
    assert prices.cost(model, call(input=10)) is None and not prices.knows(model)
    assert "unknown" in prices.describe(model)


def test_unknown_usage_or_storage_is_never_zero():
    prices = PriceBook()
    assert prices.cost(PRO, call(reported=False)) is None
    assert prices.cost(FLASH, call(storage_hours=1e6)).storage == 0.5
    assert prices.cost(FLASH, call("2027-01-01", storage_hours=1e6)).storage == 1.0
    assert prices.cost("gemini/gemini-3.5-flash-lite", call(storage_hours=1e6)) is None


def test_vertex_is_not_priced_as_the_model_that_the_other_api_reroutes_to():
    costs = [PriceBook().cost(f"{api}/gemini-2.5-pro", call(input=100_000)).total for api in ("gemini", "vertex")]
    assert costs == pytest.approx([0.075, 0.125])


def test_stored_prices_never_drift(monkeypatch):
    first, calls = (
        PriceBook(),
        [(FLASH, call(input=1000)), (FLASH, call("2027-01-01", input=1000)), ("openai/x", call())],
    )
    costs = [first.cost(*one) for one in calls]
    assert costs[1].total == 2 * costs[0].total and "earlier calls" in first.describe(FLASH)
    stored = json.loads(json.dumps(first.to_json()))
    monkeypatch.setattr(prices, "list_price", None)
    for later in (PriceBook(stored), PriceBook(stored, frozen=True)):
        assert [later.cost(*one) for one in calls] == costs
        assert (later.describe(FLASH), later.to_json()) == (first.describe(FLASH), stored)
    assert later.knows(FLASH) and later.cost(FLASH, call("2027-01-02", input=1)) is None


def test_overrides_price_any_model_and_come_before_stored_prices(tmp_path):
    listed = PriceBook()
    listed.cost(PRO, call())
    rates = {"openai/mine": {"input": 1, "output": 4}, PRO: {"input": 1, "batch_output": 2}}
    own = book(tmp_path, json.dumps(rates), listed.to_json(), "prices.json")
    usage = {"input": 100_000, "cached": 50_000, "output": 10_000}
    totals = [own.cost(model, call(batch=batch, **usage)).total for model in rates for batch in (False, True)]
    assert totals == pytest.approx([0.14, 0.07, 0.18, 0.055])
    assert "prices.json over genai-prices" in own.describe(PRO)
    assert PriceBook(own.to_json(), frozen=True).cost("openai/mine", call(**usage)).total == pytest.approx(0.14)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[mine]\ninput = 1", "provider/name"),
        ('["openai/mine"]\ninptu = 1', "unknown field `inptu`. The rates are input, output"),
        ('["openai/mine"]\ninput = -1', "dollars per million"),
        ('["openai/mine"]\ninput = nan', "dollars per million"),
        ('["openai/mine"]\ninput = "1"', "dollars per million"),
        ('["openai/mine"]\ninput = 1', "needs output too"),
    ],
)
def test_a_bad_price_file_is_named(tmp_path, text, complaint):
    with pytest.raises(EgoqaError, match=f"prices.toml: .*{complaint}"):
        book(tmp_path, text).knows("openai/mine")


@pytest.mark.parametrize(
    "price", [7, {}, {"standard": [{"input": "x", "output": 1}], "batch": [], "storage": 1, "source": ""}]
)
def test_damaged_stored_prices_are_reported(price):
    with pytest.raises(EgoqaError, match="damaged"):
        PriceBook({PRO: {"2026-12-31": price}})
