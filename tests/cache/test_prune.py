import json
import os
from datetime import UTC, datetime, timedelta

import pytest

from egoqa import api
from egoqa.api.caches import cache_prune
from egoqa.cache.store import Store
from egoqa.harness.core.chat import Response, Usage
from egoqa.harness.models.cached import entry
from egoqa.harness.money.prices import PriceBook
from kit.caches import filled, texts_in

NOW = datetime.now(UTC)


def day(days_ago):
    return (NOW - timedelta(days=days_ago)).date().isoformat()


def call(model, days_ago, text="A", finish="stop"):
    made = (NOW - timedelta(days=days_ago)).isoformat(timespec="seconds")
    return entry(model, Response(text, Usage(input=1_000_000, output=100_000), finish, date=made).to_json())


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "prices.toml").write_text('["lab/paid"]\ninput = 2\noutput = 10\n')  # $3 for each call
    with Store(tmp_path / "c") as store:
        store.add(
            {
                "old": call("lab/paid", 40),
                "old-cut": call("lab/paid", 35, "half a pair \ud83d", "length"),
                "new": call("lab/paid", 1),
                "local": call("hf/small", 50),
                "local-empty": call("hf/small", 2, " "),
                "local-blocked": call("hf/small", 2, "", "blocked"),
            }
        )
    return tmp_path / "c"


def test_info_gives_size_dates_and_dollars_for_each_model(folder, egoqa):
    about = api.cache_info(folder, prices="prices.toml")
    paid, local = about["by_model"]["lab/paid"], about["by_model"]["hf/small"]
    assert (paid["calls"], paid["first"], paid["last"], paid["usd"]) == (3, day(40), day(1), 9)
    assert (local["usd"], local["unpriced_calls"]) == (0, 0)
    assert local["statuses"] == {"complete": 1, "truncated": 0, "blocked": 1, "empty": 1}
    assert 0 < paid["bytes"] + local["bytes"] < about["bytes"]
    counts = {name: model["calls"] for name, model in about["by_model"].items()}
    assert (about["calls"], about["usd"], counts) == (6, 9, {"hf/small": 3, "lab/paid": 3})
    shown = egoqa("cache", "info", "--cache", folder, "--prices", "prices.toml").stdout
    for text in ("$9.00", day(40), "lab/paid: 1 truncated"):
        assert text in shown


def test_calls_with_no_price_are_not_counted_as_free(folder, egoqa):
    unpriced = api.cache_info(folder)["by_model"]["lab/paid"]
    assert (unpriced["usd"], unpriced["unpriced_calls"]) == (None, 3)
    assert "leaves out 3 calls" in egoqa("cache", "info", "--cache", folder).stdout


def test_info_gives_the_dollars_that_the_run_gave(run, options):
    made = run(model="openai/gpt-4o-mini", method="rd")
    spent = PriceBook(made.header.prices, frozen=True).total((c.model, c.response) for c in made.calls.values())
    assert api.cache_info(options["cache"])["usd"] == pytest.approx(spent, abs=1e-6)
    assert spent > 1e-4


def test_info_does_not_make_a_cache(egoqa):
    assert json.loads(egoqa("cache", "info", "--json").stdout)["calls"] == 0
    assert not os.path.exists(os.environ["EGOQA_CACHE"])
    assert "no cache here" in egoqa("cache", "info", "--cache", "typo", status=1).stderr


@pytest.mark.parametrize(
    ("conditions", "gone"),
    [
        ({"model": "lab/paid"}, {"old", "old-cut", "new"}),
        ({"older_than": 36}, {"old", "local"}),
        ({"status": ["empty", "truncated"]}, {"old-cut", "local-empty"}),
        ({"model": ["lab/paid"], "older_than": 30, "status": "complete"}, {"old"}),
        ({"older_than": 99}, set()),
    ],
)
def test_prune_removes_what_meets_all_the_conditions_and_only_with_a_yes(folder, conditions, gone):
    before = texts_in(folder).keys()
    preview = cache_prune(folder, **conditions)
    assert (preview["calls"], preview["removed"], texts_in(folder).keys()) == (len(gone), 0, before)
    assert cache_prune(folder, **conditions, yes=True)["removed"] == len(gone)
    assert texts_in(folder).keys() == before - gone
    assert not api.cache_verify(folder)


def test_prune_shows_the_cost_first_and_removes_nothing_unasked(folder, egoqa, monkeypatch):
    command = ["cache", "prune", "--cache", folder, "--prices", "prices.toml", "--older-than", 30]
    refused = egoqa(*command, status=1)
    assert "$6.00" in refused.stdout and "--yes" in refused.stderr
    assert "$6.00" in egoqa(*command, "--dry-run", "--yes").stdout
    monkeypatch.setattr("egoqa.commands.cache.sys", type("Typing", (), {"stdin": type("T", (), {"isatty": lambda: 1})}))
    monkeypatch.setattr("click.confirm", lambda *_, **__: False)
    egoqa(*command, status=1)
    assert len(texts_in(folder)) == 6
    monkeypatch.setattr("click.confirm", lambda *_, **__: True)
    result = json.loads(egoqa(*command, "--json").stdout)
    assert (result["removed"], result["usd"], len(texts_in(folder))) == (3, 6, 3)


def test_prune_keeps_a_call_that_arrived_after_it_showed_what_would_go(tmp_path):
    folder = filled(tmp_path / "c", shown="x" * 500_000)
    size = (folder / "cache.db").stat().st_size
    assert cache_prune(folder, model="m", confirm=lambda found: bool(filled(folder, late="B")))["removed"] == 1
    assert texts_in(folder) == {"late": "B"}
    assert (folder / "cache.db").stat().st_size < size - 400_000


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ([], "say what to remove"),
        (["--model", "lab/pad"], "no calls of lab/pad; it has hf/small, lab/paid"),
        (["--status", "unparsed"], "choose from complete, truncated"),
        (["--older-than", "-1"], "0 or more"),
        (["--older-than", "nan"], "0 or more"),
    ],
)
def test_prune_refuses_conditions_that_may_be_slips(folder, egoqa, conditions, message):
    assert message in egoqa("cache", "prune", "--cache", folder, "--yes", *conditions, status=1).stderr
    assert len(texts_in(folder)) == 6
