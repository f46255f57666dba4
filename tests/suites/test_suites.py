import json
from pathlib import Path

import pytest

from egoqa import api, suites
from kit.data import edit, make_egocross
from kit.servers import OpenAIServer, error
from kit.servers_gemini import GeminiServer
from kit.suites import CROSSED, saved

ONE_MODEL = '[settings]\ntask = "egocross"\ndata = "data"\nmodel = "openai/m"\n'
SEEDS = ONE_MODEL + '[[rows]]\nname = "base"\n[[rows]]\nname = "RD"\nmethod = "rd"\nseed = [0, 1, 2]\n'
OPEN = ONE_MODEL.replace("egocross", "egocross-open")
METHODS = """
from dataclasses import dataclass
from egoqa.api import Answer, Method

@dataclass
class Always(Method):
    letter: str = "A"
    sure: float = 0.5

    def request(self, sample, prefix, prompts):
        return Answer(self.letter, self.sure)
"""


class Listener(api.Watcher):
    """Keeps each note with the number of calls that the server had seen by then."""

    def __init__(self, server):
        self.server, self.notes = server, {}

    def note(self, message):
        self.notes[message] = self.server.calls

    def calls_before(self, text):
        return [calls for message, calls in self.notes.items() if text in message]


@pytest.fixture
def loopback(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    return server


def test_one_budget_covers_all_rows_and_the_suite_resumes(data, server, tmp_path):
    (tmp_path / "prices.toml").write_text(
        '["openai/a"]\ninput = 0\noutput = 1e6\n["openai/b"]\ninput = 0\noutput = 1e6\n'
    )
    name = saved(CROSSED.replace("gpt-4o-mini", "b").replace("gpt-4o", "a"))
    settings = {"base_url": server.url, "prices": "prices.toml", "max_tokens": 5}  # $5 a call
    with pytest.raises(api.Stopped, match=r"row b zero-shot: .*budget"):
        suites.run_suite(name, budget=90, **settings)
    assert server.calls == 18
    result = suites.run_suite(name, budget=70, **settings)
    assert (result["complete"], result["new_usd"], server.calls) == (True, 70, 32)


def test_a_suite_asks_once_before_spending(data, server):
    class Asker(api.Watcher):
        def __init__(self, answer):
            self.answer, self.asked = answer, []

        def approve(self, calls, usd):
            self.asked.append(calls)
            return self.answer

    Path("dear.toml").write_text('["openai/gpt-4o"]\ninput = 1e4\noutput = 1e4\n')
    settings = {"base_url": server.url, "prices": "dear.toml"}
    with pytest.raises(api.EgoqaError, match="not agreed to"):
        suites.run_suite(saved(CROSSED), **settings, watcher=Asker(False))
    assert server.calls == 0
    suites.run_suite("mine.toml", **settings, watcher=(asker := Asker(True)))
    assert asker.asked == [32] == [server.calls]


def test_an_option_overrides_the_file_even_at_its_usual_value(data, server, egoqa):
    name = saved(CROSSED + 'timestamps = "all"')
    result = json.loads(egoqa("suite", name, "--base-url", server.url, "--timestamps", "temporal", "--json").stdout)
    assert {run["settings"]["timestamps"] for run in result["comparisons"]["egocross"]["runs"]} == {"temporal"}
    assert result["overrides"] == {"timestamps": "temporal"}
    printed = egoqa("suite", name, "--base-url", server.url, "--timestamps", "temporal").stdout
    assert "not the suite's own: --timestamps temporal" in printed


def test_an_option_cannot_override_what_sets_the_rows_apart(data):
    with pytest.raises(api.EgoqaError, match="rows differ in --max-frames"):
        suites.estimate_suite(saved(CROSSED + "max_frames = [1, 3]"), max_frames=2)
    with pytest.raises(api.EgoqaError, match="rows differ in --timestamps"):
        suites.estimate_suite("egocross-hosted", data=data, only=["Pro RD + timestamps"], timestamps="none")
    assert suites.estimate_suite("egocross-hosted", data=data, only=["Pro zero-shot"], timestamps="none")["calls"] == 8


def test_a_trial_with_other_prompts_is_named_and_not_in_the_way(data, server):
    prompts = saved('system = "Be brief."', "brief.toml")
    assert suites.run_suite(saved(CROSSED), base_url=server.url, prompts=prompts)["overrides"] == {"prompts": prompts}
    assert suites.run_suite("mine.toml", base_url=server.url)["complete"]


def test_a_budget_stop_says_what_was_spent(data, server, egoqa):
    result = egoqa("suite", saved(CROSSED), "--base-url", server.url, "--budget", 0.016, "--json", status=1)
    summary = json.loads(result.stdout)
    assert (summary["complete"], summary["new_calls"]) == (False, server.calls)
    assert server.calls > 0


def test_settings_that_do_not_apply_never_pass_for_applied(data, loopback):
    result = suites.run_suite(saved(ONE_MODEL + "[[rows]]\nsupport_size = [1, 2]"), dtype="float32")
    assert result["overrides"] == {}
    assert result["remarks"] == [
        "--dtype applies to none of these rows, so it changes nothing.",
        "These rows are one and the same run, as nothing that applies to them differs: support_size=1, support_size=2.",
    ]


def test_a_key_goes_only_to_the_row_whose_model_it_is_for(data, monkeypatch):
    monkeypatch.setenv("KEY_OF_B", "secret")
    with OpenAIServer() as a, OpenAIServer(key="secret") as b:
        rows = "".join(f'[[rows]]\nmodel = "openai/{n}"\nbase_url = "{s.url}"\n' for n, s in (("a", a), ("b", b)))
        assert suites.run_suite(saved(ONE_MODEL + rows), api_key_env=["openai/b=KEY_OF_B"])["complete"]
        assert "secret" not in a.last.headers.get("Authorization", "")


def test_a_methods_options_are_crossed(data, loopback, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    saved(METHODS, "always.py")
    rows = 'method = "always:Always"\nmethod_option.sure = 1.0\n[[rows]]\nmethod_option = { letter = ["A", "D"] }'
    runs = suites.run_suite(saved(ONE_MODEL + rows))["comparisons"]["egocross"]["runs"]
    assert [run["name"] for run in runs] == ["sure=1.0 letter=A", "sure=1.0 letter=D"]
    assert [{(r.prediction, r.confidence) for r in api.read_run(run["folder"]).records} for run in runs] == [
        {("A", 1.0)},
        {("D", 1.0)},
    ]


def test_the_estimate_counts_a_judge_for_each_row(data, loopback, without_metrics):
    loopback.reply = lambda body: '{"score": 5}' if body["model"] == "j" else f"Final Answer: what {body['model']} saw"
    name = saved(OPEN + 'judge = "openai/j"\n[[rows]]\nmodel = ["openai/a", "openai/b"]')
    estimate = suites.estimate_suite(name)
    assert [row["calls"] for row in estimate["rows"]] == [16, 16]
    assert suites.run_suite(name)["new_calls"] == estimate["calls"] == loopback.calls


def test_an_estimate_that_cannot_see_every_call_says_at_least(data, loopback, egoqa):
    name = saved(ONE_MODEL + '[[rows]]\nname = "plain"\n[[rows]]\nname = "asks again"\nfollow_up_tokens = 5')
    printed = egoqa("suite", name, "--dry-run", "--format", "markdown").stdout
    assert all(f"| {row} |" in printed for row in ("plain", "asks again (at least)", "total (at least)"))


def test_seeds_that_can_change_nothing_are_named_before_any_call(data, loopback, egoqa):
    warning = "The seeds of RD can change nothing"
    assert warning in egoqa("suite", saved(SEEDS), "--temperature", 0, "--dry-run").stdout
    for useful in ({"shuffle_support": True}, {"shuffles": 2}, {"temperature": 0.7}, {"dialogue_temperature": 1}):
        assert suites.estimate_suite("mine.toml", **({"temperature": 0} | useful))["remarks"] == []
    suites.run_suite("mine.toml", temperature=0, watcher=(listener := Listener(loopback)))
    assert listener.calls_before(warning) == [0]


def test_seeds_fold_in_the_suite_in_its_folder_and_beside_a_published_figure(data, loopback, egoqa):
    result = suites.run_suite(saved(SEEDS + "published = { accuracy = 0.5 }"), shuffle_support=True)
    compared = result["comparisons"]["egocross"]
    accuracies = [run["accuracy"] for run in compared["runs"][1:]]
    assert len(set(accuracies)) > 1
    assert [(pair["run"], pair["against"]) for pair in compared["pairs"]] == [("RD", "base")]
    (figure,) = result["published"]
    assert (figure["row"], figure["measured"]) == ("RD", pytest.approx(sum(accuracies) / 3))
    assert api.compare("runs/mine") == compared


def test_a_suites_folder_stands_for_the_runs_of_its_last_command(data, loopback, egoqa):
    suites.run_suite(saved(CROSSED), limit=1)
    for model in ("mini", "gpt-4o zero", "gpt-4o rd"):
        suites.run_suite("mine.toml", only=[model])
    compared = json.loads(egoqa("compare", "runs/mine", "--json").stdout)
    names = ["gpt-4o zero-shot", "gpt-4o rd", "gpt-4o-mini zero-shot", "gpt-4o-mini rd"]
    assert ([run["name"] for run in compared["runs"]], compared["questions"]) == (names, 4)
    assert "4 questions" in egoqa("view", "runs/mine", "--no-frames").stderr
    assert "gpt-4o-mini rd" in Path("report.html").read_text()


def test_two_suites_rows_of_one_name_do_not_fold(data, loopback):
    for seed in (0, 1):
        suites.run_suite(
            saved(ONE_MODEL + f'[[rows]]\nname = "mine"\nseed = {seed}\nmax_frames = {seed + 1}'), out=f"s{seed}"
        )
    assert [run["name"] for run in api.compare(["s0", "s1"])["runs"]] == ["mine #1", "mine #2"]
    assert api.compare(["s0", "s1"])["folded"] is None


def test_a_published_figure_stands_beside_the_rows_own_questions(data, loopback):
    rows = '[[rows]]\nname = "all"\npublished = { accuracy = 0.5 }\n[[rows]]\nname = "few"\nlimit = 2'
    result = suites.run_suite(saved(ONE_MODEL + rows))
    assert (result["comparisons"]["egocross"]["questions"], result["published"][0]["questions"]) == (2, 8)


def test_rows_without_a_question_in_common_are_compared_apart(data, loopback, egoqa):
    name = saved(ONE_MODEL + '[[rows]]\ndomain = [["animal"], ["surgery"]]\nmethod = ["zero-shot", "icl"]')
    compared = suites.run_suite(name)["comparisons"]
    assert {key: len(found["runs"]) for key, found in compared.items()} == {
        "egocross data animal": 2,
        "egocross data surgery": 2,
    }
    assert "Accuracy (egocross data animal)" in egoqa("suite", name, "--table", "--format", "csv").stdout


def test_a_judge_of_an_earlier_command_does_not_pass_for_the_rows_own(data, loopback, without_metrics):
    loopback.reply = lambda body: {"kind": '{"score": 5}', "harsh": '{"score": 0}'}.get(body["model"], "a cup")
    name = saved(
        OPEN + 'judge = "openai/kind"\n[[rows]]\npublished = { judge1_score = 3, accuracy = 0.5, animal = 0.5 }'
    )
    first = suites.run_suite(name)["published"]
    assert [(f["measured"], f["published_for"]) for f in first] == [(5, None), (0, None), (1, None)]
    second = suites.run_suite(name, swap={"openai/kind": "openai/harsh"})
    assert second["comparisons"]["egocross-open"]["measure"] == "openai/harsh accuracy"
    marked = [(f["measured"], f["published_for"]) for f in second["published"]]
    assert marked == [(0, "openai/kind"), (0, None), (0, "openai/kind")]


def test_nor_do_its_missing_verdicts_or_its_cost_count(data, loopback, without_metrics):
    loopback.reply = lambda body: "a cup" if body["model"] == "m" else '{"score": 5}'
    loopback.fault = lambda _, body: error(400, "no") if body["model"] == "kind" and "clip 2" in str(body) else None
    name = saved(OPEN + 'judge = "openai/kind"')
    assert not suites.run_suite(name)["complete"]
    second = suites.run_suite(name, swap={"openai/kind": "openai/harsh"})
    (row,) = second["comparisons"]["egocross-open"]["runs"]
    assert (second["complete"], row["complete"], row["phases"]["judge"]["calls"]) == (True, True, 8)


@pytest.mark.parametrize(
    ("published", "message"),
    [
        ("acuracy = 0.5", "no published figure 'acuracy'; did you mean 'accuracy'"),
        ("sports = 0.5", "did you mean 'xsports'"),
        ("sim = 0.5", "no published figure 'sim'"),
        ("judge1_score = 2", "no published figure 'judge1_score'"),
        ("egocros = { accuracy = 0.5 }", "published.egocros names no task of its row"),
        ("accuracy = 48.9", "must be a fraction"),
        ("usd = nan", "must be 0 or more"),
    ],
)
def test_a_wrong_published_figure_is_refused_before_any_call(data, loopback, published, message):
    with pytest.raises(api.EgoqaError, match=f"mine.toml: .*{message}"):
        suites.run_suite(saved(ONE_MODEL + f"[[rows]]\npublished = {{ {published} }}"))
    assert loopback.calls == 0


def test_a_wrong_column_or_label_is_refused_before_any_call(data, loopback, egoqa):
    assert "did you mean 'dollars'" in egoqa("suite", saved(ONE_MODEL), "--columns", "dolars", status=1).stderr
    assert "only letters" in egoqa("suite", "mine.toml", "--label", "a b", status=1).stderr
    assert loopback.calls == 0


def test_rows_share_a_training_and_say_what_shortens_it(data, tmp_path, egoqa):
    pytest.importorskip("peft")
    from kit.tiny import tiny_model

    model = tiny_model("qwen3_vl", tmp_path / "tiny")
    rows = """[[rows]]\nname = "base"\n[[rows]]\nname = "FT"\ntrain = { epochs = 1, rank = 2 }
    [[rows]]\nname = "FT + RD"\nmethod = "rd"\nmax_frames = 1\ntrain = "FT"
    """
    name = saved(f'[settings]\ntask = "egocross"\nmodel = "hf/{model}"\nmax_tokens = 2\n{rows}')
    whole = suites.estimate_suite(name, data=data, limit=1)
    assert [row["steps"] for row in whole["rows"]] == [None, 8, 0]
    assert "--limit chooses the test questions, and does not shorten the training" in whole["remarks"][0]

    trial = ["suite", name, "--data", data, "--limit", 1, "--train-option", "limit=2", "--json"]
    result = json.loads(egoqa(*trial).stdout)
    (trained,) = Path("runs/mine/trained").iterdir()
    assert [run["adapter"] for run in result["comparisons"]["egocross"]["runs"]] == [None, trained.name, trained.name]
    assert result["overrides"] == {"limit": 1, "train_option": "limit=2"}
    assert (
        api.check_training("egocross", model=f"hf/{model}", data=data, out=trained, epochs=1, rank=2, limit=2)["state"]
        == "finished"
    )
    assert json.loads(egoqa(*trial).stdout)["new_calls"] == 0

    edit(data / "EgoCross_support_set/train.json", lambda rows: rows[::-1])
    refusal = egoqa(*trial, status=1).stderr
    assert "holds a different training" in refusal and "--overwrite" not in refusal
    egoqa(*trial, "--dry-run", "--out", "anew")


def test_the_reader_of_an_earlier_command_has_no_part_in_a_later_one(data, loopback):
    loopback.reply = lambda body: "Final Answer: A" if body["model"] == "reader" else "Who knows."
    file = saved(ONE_MODEL)
    scores = [
        suites.run_suite(file, **options)["comparisons"]["egocross"]["runs"][0]["accuracy"]
        for options in ({"reader": "openai/reader"}, {})
    ]
    assert scores == [2 / 8, 0]


def test_a_suite_goes_on_once_a_damaged_file_is_mended(data, loopback):
    frame = next(data.glob("egocross_testbed/**/q3/frame_00001.jpg"))
    whole = frame.read_bytes()
    frame.write_bytes(b"not a picture")
    assert not suites.run_suite(saved(ONE_MODEL), skip_damaged=True)["complete"]
    frame.write_bytes(whole)
    result = suites.run_suite("mine.toml")
    assert (result["complete"], result["new_calls"]) == (True, 1)


def test_a_row_follows_the_content_of_its_routes_file(data, loopback):
    file = saved(ONE_MODEL + 'method = "route"\nmethod_option = { routes = "routes.toml" }\n')
    for method in ("zero-shot", "icl"):
        saved(f'[default]\nmethod = "{method}"\n', "routes.toml")
        assert suites.run_suite(file)["new_calls"] == 8


def test_a_row_that_was_billed_for_no_answer_counts_in_the_total():
    rows = '[[rows]]\ntask = "egocross"\nmodel = "gemini/gemini-3.1-pro-preview"\nmethod = "icl"\nbatch = true\n'
    Path("g.toml").write_text(rows)
    make_egocross("many", questions=80, support=4)
    with GeminiServer() as gemini:
        gemini.fail_row = lambda request: True
        result = suites.run_suite("g.toml", base_url=gemini.url, data="many", yes=True)
    assert gemini.made and result["new_calls"] == 0 < result["new_usd"]
