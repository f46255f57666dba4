import pytest

from egoqa import api, suites
from egoqa.suites.files import read_suite
from egoqa.suites.planning import plan_suite
from kit.suites import CROSSED, saved


def test_lists_are_crossed_and_files_read_as_people_save_them():
    clean = read_suite(saved(CROSSED))
    assert [row.name for row in clean.rows] == [
        "gpt-4o zero-shot",
        "gpt-4o rd",
        "gpt-4o-mini zero-shot",
        "gpt-4o-mini rd",
    ]
    assert read_suite(saved("\ufeff" + CROSSED.replace("\n", "\r\n"))) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('model = "x/y"', "unknown key 'model'"),
        ('[settings]\nmodel = "x/y"', "needs a task and a model"),
        (CROSSED + "mehtod = 1", "unknown setting 'mehtod'"),
        (CROSSED + "limit = '3'", "--limit must be a whole number"),
        (CROSSED + "budget = 3", "for the whole suite"),
        (CROSSED + "published = { accuracy = 0.5 }", "can cross only tasks"),
        (CROSSED + f"seed = {[*range(300)]}", "more than 1000 rows"),
        (CROSSED + CROSSED[CROSSED.index("[[rows]]") :], "two rows are named"),
        (CROSSED + "train = 'nobody'", "the name of a row that trains, not 'nobody'"),
        (CROSSED + "train = 'FT'\n[[rows]]\nname = 'FT'\nmodel = 'hf/m'\ntrain = {}", "which has another model"),
        (CROSSED + "[[cited]]\nname = 'theirs'\nmodel = 'hf/m'", r"unknown field `model` - at `\$.cited\[0\]`"),
        ("columns = 'overall'\n" + CROSSED, r"Expected `array`, got `str` - at `\$.columns`"),
        (CROSSED + "train = 3", r"at `\$.rows\[0\].train`"),
        (CROSSED + "method_option = 'votes=3'", "method_option must be a table"),
        (CROSSED + "adapter = 'mine'\ntrain = {}", "makes its own adapter"),
        ("[settings", "not valid TOML"),
    ],
)
def test_a_bad_suite_is_named(text, message):
    with pytest.raises(api.EgoqaError, match="mine.toml: .*" + message):
        read_suite(saved(text))


def test_a_credential_in_an_address_stays_out_of_row_names():
    urls = [f"http://me:secret@127.0.0.1:{port}/v1?key=secret" for port in (1, 2)]
    text = f'[settings]\ntask = "egocross-open"\nmodel = "openai/m"\nbase_url = {urls}\n'
    rows = read_suite(saved(text + f'[[rows]]\n[[rows]]\njudge = "openai/j@{urls[0]}"')).rows
    assert rows[2].name == "base_url=127.0.0.1:1 judge=j"
    with pytest.raises(api.EgoqaError, match=r"it uses openai/j, openai/m$"):
        suites.estimate_suite("mine.toml", swap={"openai/k": "openai/l"})


def test_folders_keep_the_names_that_the_first_release_gave_them(data):
    rows = '[[rows]]\nname = "FT"\nmax_frames = 4\ntrain = { learning_rate = 1e-4 }'
    name = saved(f'[settings]\ntask = "egocross"\ndata = "data"\nmodel = "hf/Qwen/Qwen3-VL-4B-Instruct"\n{rows}')
    for options in ({}, {"protocol": "default"}):
        plan = plan_suite(name, **options)
        settings = plan.run_settings(plan.rows[0])
        assert (settings["out"], settings["adapter"]) == (
            "runs/mine/egocross--ft-4e5d03",
            "runs/mine/trained/qwen3-vl-4b-instruct-a386ce9b",
        )


def test_a_swapped_row_is_not_named_after_the_model_that_is_gone(data):
    rows = '[[rows]]\nname = "GPT-4o, 8 frames"\n[[rows]]\nname = "Best"\nmethod = "rd"'
    name = saved(f'[settings]\ntask = "egocross"\ndata = "data"\nmodel = "openai/gpt-4o"\n{rows}')
    swap = {"openai/gpt-4o": "openai/new"}
    assert [row.name for row in plan_suite(name, swap=swap).rows] == ["new, 8 frames", "Best (new)"]
    assert [row.name for row in plan_suite(name, swap=swap, only=["GPT"]).rows] == ["new, 8 frames"]
