import json
import pickle
import re
from dataclasses import replace
from itertools import product

import pytest

from egoqa import api
from egoqa.errors import EgoqaError
from egoqa.harness.report.compare.ablation import plainest_first
from egoqa.harness.report.compare.comparison import comparison
from egoqa.harness.report.compare.paper import Layout, paper_table
from kit.results import made, questions

SAMPLES = questions(24)


def scoring(right, **settings):
    return made(SAMPLES, "A" * right + "B" * (24 - right), **settings)


def grid():
    """A method with two options, over three seeds."""
    return [
        scoring(4 * drafts + 8 * (describe == "true") + seed, seed=seed, method="debate:Debate",
                method_option=[f"describe={describe}", f"drafts={drafts}"])
        for describe, drafts, seed in product(("false", "true"), (1, 2, 3), range(3))
    ]  # fmt: skip


def test_a_folder_is_tested_against_its_plainest_run_or_the_one_named(run, egoqa):
    for method in ("rd", "icl", "zero-shot"):
        run(method=method, out=f"runs/{method}")

    def against(*arguments):
        found = json.loads(egoqa("compare", *arguments, "--json").stdout)
        return found["baseline"], [(pair["run"], pair["against"]) for pair in found["pairs"]]

    assert against("runs") == ("zero-shot", [("icl", "zero-shot"), ("rd", "zero-shot"), ("rd", "icl")])
    for name in ("rd", "runs/rd/"):
        assert against("runs", "--baseline", name) == ("rd", [("zero-shot", "rd"), ("icl", "rd"), ("icl", "zero-shot")])
    assert against("runs/rd", "runs/zero-shot") == ("rd", [("zero-shot", "rd")])
    with pytest.raises(EgoqaError, match="'zeroshot' is none of these runs; did you mean 'zero-shot'"):
        api.compare("runs", baseline="zeroshot")


def test_the_plainest_run_is_untuned_and_sees_the_video():
    tuned, blind = scoring(1, header={"adapter": "a"}), scoring(1, video="none")
    assert plainest_first([tuned, blind, scoring(1, max_frames=32), scoring(1, max_frames=4)])[:2] == [3, 2]


def test_a_run_with_its_own_dialogues_is_plainer_than_one_that_borrows_them(run):
    own = run(method="rd", out="own")
    assert plainest_first([run(method="rd", dialogues="own", out="borrowed"), own]) == [1, 0]


def test_choosing_another_baseline_turns_a_test_round():
    runs = [scoring(4), scoring(16)]
    (forth,), (back,) = (api.compare(runs, names=["a", "b"], baseline=name)["pairs"] for name in "ab")
    assert (forth["verdict"], back["verdict"], back["p"]) == ("better", "worse", forth["p"])
    assert back["interval"] == pytest.approx([-bound for bound in reversed(forth["interval"])])
    assert (back["broken"], back["fixed"]) == (forth["fixed"], [])


def test_an_ablation_has_a_column_for_each_option():
    latex = re.sub(" +", " ", api.compare(grid()).to_latex("overall"))
    assert "describe & drafts & Overall" in latex and "=" not in latex and "Each row is the mean of 3 seeds" in latex
    assert re.findall(r"^ ?(yes|no) & (\d) &", latex, re.M) == list(product(("no", "yes"), "123"))


def keys(*runs, **more):
    """The cells before each row's score."""
    lines = api.compare(runs, **more).to_latex("options,questions").partition("midrule")[2].splitlines()
    return [[cell.strip() for cell in line.split(" & ")[:-1]] for line in lines if " & " in line]


def with_option(option, **settings):
    return scoring(1, method="debate:Debate", method_option=[option], **settings)


def test_an_options_value_leaves_nothing_behind_in_the_name():
    found = keys(*map(with_option, ("hint=a b=c", "hint=well trained", "hint=", f"hint={'long ' * 9}")))
    assert found[:3] == [["a b=c"], ["well trained"], ["''''"]] and found[3][0].startswith("long long long l...")


def test_what_is_left_of_a_name_starts_with_the_method():
    plain, tuned = scoring(1, max_frames=4), scoring(1, max_frames=8, header={"adapter": "a"})
    assert [name for name, _ in keys(plain, plain, tuned)] == [r"zero-shot \#1", r"zero-shot \#2", "zero-shot +a"]


def test_a_row_of_seeds_is_not_named_by_its_seeds():
    def rows(*runs, **more):
        return [row["name"] for row in api.compare(runs, **more)["folded"]]

    seeds = [scoring(1, seed=seed, temperature=0.5) for seed in (0, 1)]
    assert rows(*seeds) == ["zero-shot"] and rows(*seeds, names=["a", "a"]) == ["a"]
    assert rows(*seeds, scoring(1, temperature=0)) == ["temperature=0.5", "temperature=0.0"]
    own = [with_option(f"random_seed={n}", seed=seed) for n in (1, 2) for seed in (0, 1)]
    assert rows(*own) == ["random_seed=1", "random_seed=2"]


def test_a_row_of_several_tasks_has_its_value_in_each():
    by_task = {
        task: comparison([scoring(1, max_frames=2), scoring(1, max_frames=usual)], ["few", "usual"])
        for task, usual in (("one", 8), ("two", 16))
    }
    assert paper_table(by_task, Layout(["options", "overall"])).rows[1][:2] == ["usual", "8 / 16"]


def test_rows_that_differ_in_one_option_are_tested_against_each_other():
    found = api.compare(grid())
    values = {row["name"]: re.findall(r"=(\w+)", row["name"]) for row in found["folded"]}
    tested = {(pair["against"], pair["run"]) for pair in found["pairs"]}
    first = next(iter(values))
    neighbours = {
        (a, b) for a, b in product(values, repeat=2) if a < b and sum(map(str.__ne__, values[a], values[b])) == 1
    }
    assert len(neighbours) == 9 and tested == neighbours | {(first, name) for name in values if name != first}


def test_a_comparison_is_a_dict_and_gives_a_data_frame():
    pytest.importorskip("pandas")
    found = api.compare(grid())
    assert pickle.loads(pickle.dumps(found)) == found and json.loads(json.dumps(found))["questions"] == 24
    frame = found.to_pandas("overall")
    assert list(frame.columns) == ["describe", "drafts", "Overall", "Overall SD"]
    assert frame.iloc[-1].tolist() == ["yes", 3, pytest.approx(21 / 24), pytest.approx(1 / 24)]
    with pytest.raises(EgoqaError, match="did you mean 'overall'"):
        found.to_latex("overal")


def test_wins_are_a_column_of_the_table():
    def with_sims(*sims):
        run = made(questions(4, answer="cup", options=()), ["cup"] * 4)
        return replace(run, records=[replace(r, scores={"sim": s}) for r, s in zip(run.records, sims, strict=True)])

    found = api.compare([with_sims(0.9, 0.9, 0.7, 1.0), with_sims(0.95, 0.2, 0.1, 0.9)], names=["a", "b"])
    assert re.findall(r"^\s*([ab]) +& +(\d)", found.to_latex("wins"), re.M) == [("a", "2"), ("b", "1")]


@pytest.fixture
def command(options):
    return ["run", "egocross", *(f"--{name.replace('_', '-')}={value}" for name, value in options.items())]


def test_seeds_measure_what_one_dialogue_leaves_out(egoqa, command, server):
    one = " ".join(egoqa(*command, "--method", "rd", "--details").stdout.split())
    assert "`egoqa run --seeds 3` measures that" in one
    before, arguments = server.requests["chat"], (*command, "--method", "rd", "--seeds", "3", "--out", "rd/")
    estimated = json.loads(egoqa(*arguments, "--dry-run", "--json").stdout)["seeds"]
    assert server.requests["chat"] == before
    (row,) = json.loads(egoqa(*arguments, "--json").stdout)["folded"]
    assert (row["name"], row["runs"], row["seeds"]) == ("rd", ["rd-seed0", "rd-seed1", "rd-seed2"], [0, 1, 2])
    assert 0 < server.requests["chat"] - before <= sum(seed["calls"] for seed in estimated)
    assert len({repr(api.read_run(name).dialogues) for name in row["runs"]}) > 1
    before, again = server.requests["chat"], egoqa(*arguments)
    assert "rd (3 seeds)" in again.stdout and "measures that" not in again.stdout and server.requests["chat"] == before


def test_seeds_that_could_not_differ_are_refused_before_any_call(egoqa, command, server):
    result = egoqa(*command, "--seeds", "3", "--temperature", "0", status=1)
    assert "--seeds would change nothing here" in result.stderr and not server.requests["chat"]


def test_seeds_with_borrowed_dialogues_still_leave_those_out(egoqa, command):
    egoqa(*command, "--method", "rd", "--out", "rd")
    printed = egoqa(*command, "--method", "rd", "--dialogues", "rd", "--temperature", "0.5", "--seeds", "2").stdout
    assert "measures that, without --dialogues." in " ".join(printed.split())


def test_seeds_share_a_budget_and_say_what_a_stop_has_cost(egoqa, command, server):
    more = ("--model", "openai/gpt-6-luna", "--method", "icl", "--max-tokens", "100", "--budget", "0.0008")
    said = egoqa(*command, *more, "--seeds", "3", status=1).stderr
    assert "Seed 0 is in" in said and f"This command made {server.calls} new calls for $0.000" in said
