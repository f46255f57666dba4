"""The rules on the options alone."""

import json
import shutil

import pytest

from egoqa import api
from egoqa.harness.methods.blind import RULES, Learnt
from kit.colours import last_text, seen, write_table
from kit.commands import flags
from kit.data import draw


def row(number, options, answer):
    return {"id": number, "clip": f"{number}.png", "question": f"When, {number}?", "answer": answer} | dict(
        zip("ABC", options, strict=True)
    )


@pytest.fixture
def leaky(options, server, tmp_path):
    """In the support set, whose frames do not exist, "never" and "later" are fillers. Two test questions have them."""
    support = [row(10, ["never", "at one", "later"], "B"), row(11, ["later", "never", "1"], "C")]
    write_table(tmp_path / "leaky/support.csv", [*support, row(12, ["later ones", "later", "never"], "A")])
    rows = [row(1, ["now", "never", "later"], "A"), row(2, ["never", "later", "soon"], "C")]
    rows += [row(3, ["never", "now", "later"], "A"), row(4, ["this", "that", "other"], "A")]
    for asked in rows:
        draw(tmp_path / "leaky" / asked["clip"], asked["clip"])
    server.reply = lambda body: "A" if seen(body) or "3?" in last_text(body) else "B"
    return options | {"task": "table", "data": write_table(tmp_path / "leaky/test.csv", rows)}


def test_a_zero_shot_run_has_the_baselines_and_replays_them(leaky, egoqa):
    made = api.run(**leaky, out="run")
    found = api.summarize(made)["blind"]
    assert [record.blind["text"] for record in made.records] == ["A", "C", "B", "ABC"]
    assert (found["examples"], found["best"], made.support) == (3, "text", [])
    assert found["rules"]["text"]["accuracy"] == pytest.approx((2 + 1 / 3) / 4)
    assert (found["hard"]["questions"], found["hard"]["mean"]) == (2, 1)
    assert api.summarize(api.run(**leaky, out="run"))["blind"] == found
    shutil.rmtree(leaky["data"])
    assert json.loads(egoqa("replay", "run", "--json").stdout)["blind"] == found
    assert "Blind baselines" in egoqa("replay", "run", "--details").stdout


def test_a_run_without_a_usable_support_set_is_the_same_run(leaky):
    first = api.run(**leaky, out="first")
    (leaky["data"] / "support.csv").write_text("nothing,useful\n")
    second = api.run(**leaky, out="second")
    assert (api.summarize(second)["blind"], second.header.fingerprint) == (None, first.header.fingerprint)
    assert any("support split cannot be read" in remark for remark in second.header.remarks)


def test_a_bad_row_of_the_support_set_is_named_and_a_missing_set_is_not(leaky, egoqa):
    write_table(leaky["data"] / "support.csv", [row(10, "xyz", "B"), row(11, "xyz", "Q")])
    command = ["run", leaky.pop("task"), *flags(leaky)]
    assert "support.csv: line 3" in egoqa(*command, "--out", "broken").stderr
    assert api.read_run("broken").header.blind is None
    (leaky["data"] / "support.csv").unlink()
    assert "baselines" not in egoqa(*command, "--out", "missing").output


def test_the_letter_is_no_rule_where_options_are_shuffled(leaky):
    assert "position" not in api.summarize(api.run(**leaky, shuffles=2))["blind"]["rules"]


def test_predictions_get_the_baselines(leaky, tmp_path):
    (tmp_path / "theirs.json").write_text(json.dumps(dict.fromkeys("1234", "A")))
    assert api.summarize(api.score("theirs.json", task="table", data=leaky["data"]))["blind"]["best"] == "text"


@pytest.mark.parametrize("rule", RULES)
def test_an_example_does_not_vouch_for_itself_or_its_copy(rule):
    example = api.Sample("1", "What?", ("a cat", "a big cat", "fish"), "B", video="one")
    learnt = Learnt(RULES[rule], [example, example])
    assert learnt.picks(example) == "ABC"
    assert learnt.picks(api.Sample("2", "What?", example.options, video="two")) in ("B", "AB")


def test_a_comparison_leaves_out_what_the_rule_or_a_run_without_video_gets_right(leaky):
    runs = {"seeing": api.run(**leaky), "no video": api.run(**leaky, video="none")}
    found = api.compare(list(runs.values()), names=list(runs))["beyond_blind"]
    assert (found["solved"], found["questions"]) == ({"the rule text": 2, "no video": 1}, 1)
    assert {name: score["mean"] for name, score in found["runs"].items()} == {"seeing": 1}
