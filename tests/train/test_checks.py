"""What is refused before any weights load. None of this needs torch."""

import json
import shutil
from pathlib import Path

import pytest

from egoqa import api
from egoqa.errors import EgoqaError
from egoqa.harness.core.settings import Settings
from egoqa.harness.train.folder import Folder
from egoqa.harness.train.recipe import Recipe
from kit.commands import HEAVY, call, without
from kit.data import edit
from kit.tables import write_csv
from kit.training import Listener, schedule_of

TRAIN = "annotations.QaEgo4D_train.json"


@pytest.fixture
def job(hollow, clips):
    return {"task": "qaego4d-close", "model": hollow, "data": shutil.copytree(clips, Path("clips")), "out": "out"}


def test_the_defaults_are_the_papers_recipes(hollow, data, job):
    cross = api.check_training("egocross", model=hollow, data=data, out="out")
    wanted = {"tune": "lora", "layers": "language", "rank": 64, "alpha": 128, "dropout": 0.05, "learning_rate": 1e-5}
    wanted |= {"schedule": "cosine", "warmup_steps": 0, "epochs": 6, "effective_batch": 1}
    assert wanted.items() <= cross["recipe"].items()
    assert (cross["questions"], cross["steps"], cross["settings"]["max_pixels"]) == (8, 48, 128_000)
    qa = api.check_training(**job)
    wanted = {"tune": "full", "learning_rate": 3e-6, "weight_decay": 0, "warmup_steps": 1000, "effective_batch": 128}
    assert wanted.items() <= qa["recipe"].items()
    assert "rank" not in qa["recipe"]
    assert any("warm-up takes 1,000 steps" in remark for remark in qa["remarks"])
    assert not Path("out").exists()


def test_the_paper_s_protocol_has_no_system_prompt_and_teaches_the_bare_letter(hollow, data):
    job = {"task": "egocross", "model": hollow, "data": data}
    usual, paper = (schedule_of(**job, protocol=name).forms[0].chat(0, 0) for name in ("default", "paper"))
    assert [message.role for message in usual] == ["system", "user", "assistant"]
    assert [message.role for message in paper] == ["user", "assistant"]
    assert usual[-1].text == f"Final Answer: {paper[-1].text}"
    records = [api.check_training(**job, out="out", protocol=name) for name in ("default", "paper")]
    assert [record["settings"].get("protocol") for record in records] == [None, "paper"]


def test_a_table_of_open_questions_trains_on_its_labelled_rows(hollow, clips, tmp_path):
    video = next(Path(clips).rglob("*.mp4"))
    rows = [["id", "clip", "question", "answer"], ["a", video, "Where?", "here"], ["b", video, "Who?", None]]
    record = api.check_training("table", model=hollow, data=write_csv(tmp_path / "support.csv", rows), out="out")
    assert (record["task"], record["questions"]) == ("table-open", 1)
    assert any("no answer" in remark and "b" in remark for remark in record["remarks"])


def test_an_option_of_another_kind_of_training_is_named_and_left_out(job):
    plain, record = (api.check_training(**job, **more, watcher=(heard := Listener())) for more in ({}, {"rank": 8}))
    assert (heard.notes, record) == (["Not used: --rank (only for --tune lora)."], plain)


def test_a_tasks_default_domain_does_not_shrink_its_training(hollow, data, monkeypatch):
    monkeypatch.setattr(type(api.load_task("egocross")), "defaults", {"domain": ["animal"]})
    assert api.check_training("egocross", model=hollow, data=data, out="out")["questions"] == 8


def test_no_option_has_two_meanings():
    assert not Recipe.declared().keys() & Settings.declared().keys()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"split": "test"}, "training on a test split is refused; use --split val or train"),
        ({"split": "dev"}, "has no split 'dev'"),
        ({"model": "openai/gpt-4o"}, "only local models"),
        ({"model": "hf/./nowhere"}, "no such model folder"),
        ({"out": None}, "--out is needed"),
        ({"method": "rd"}, "unknown training setting 'method'"),
        ({"epochs": 0}, "--epochs must be from 1"),
        ({"strategy": "contrastive", "video": "none"}, "cannot go with --video none"),
        ({"strategy": "multi-task", "partner": "qaego4d-close"}, "needs the open form"),
        ({"fsdp": True}, "torchrun"),
        ({"device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_bad_settings(job, change, message):
    with pytest.raises(EgoqaError, match=message):
        api.train(**job | change)
    assert not Path("out").exists()


@pytest.mark.parametrize("change", [{"strategy": "contrastive"}, {"video": "oracle"}])
def test_frames_have_no_intervals(hollow, data, change):
    with pytest.raises(EgoqaError, match="needs videos with intervals"):
        api.train("egocross", model=hollow, data=data, out="out", **change)


def test_a_test_file_is_never_trained_on(job):
    test = job["data"] / "annotations.QaEgo4D_test_close.json"
    assert api.check_training(**job | {"data": test})["files"] == [TRAIN]
    with pytest.raises(EgoqaError, match="test split by its name"):
        api.train(**job, support_data=test)
    with pytest.raises(EgoqaError, match="these are the test split's questions"):
        api.train(**job, support_data=shutil.copy(test, "mine.json"))
    (job["data"] / TRAIN).unlink()
    with pytest.raises(EgoqaError, match="found no train split"):
        api.train(**job | {"data": test})


def test_a_question_that_is_also_tested_is_named(job):
    leaked = json.loads((job["data"] / "annotations.QaEgo4D_test_close.json").read_text())[0]
    edit(job["data"] / TRAIN, lambda rows: [*rows, leaked])
    assert any("Also in the test split" in r and "test-clip0_0" in r for r in api.check_training(**job)["remarks"])


def test_val_one_domain_and_text_only(job, data):
    assert api.check_training(**job | {"task": "qaego4d-open"}, split="val")["files"] == [
        "annotations.QaEgo4D_val.json"
    ]
    assert api.check_training(**job | {"task": "egocross", "data": data}, domain="animal")["questions"] == 2
    shutil.rmtree(job["data"] / "v1")
    assert api.check_training(**job, video="none")["questions"] == 6


def test_every_bad_file_is_named(job):
    for name in ("train-clip0", "train-clip1"):
        (job["data"] / f"v1/clips/{name}.mp4").write_text(f"not {name}")
    with pytest.raises(EgoqaError, match=r"(?s)train-clip0\.mp4.*train-clip1\.mp4"):
        api.train(**job)
    edit(job["data"] / TRAIN, lambda rows: rows[2].update(answer=""))
    with pytest.raises(EgoqaError, match="row 3: answer is missing"):
        api.train(**job)


def test_questions_without_a_usable_interval_are_named(job):
    edit(job["data"] / TRAIN, lambda rows: rows[0].update(moment_start_frame=None))
    edit(job["data"] / TRAIN, lambda rows: rows[1].update(moment_start_frame=9000, moment_end_frame=9030))
    named = "2 questions (train-clip0_0, train-clip0_1)"
    oracle = api.check_training(**job, video="oracle")
    assert oracle["questions"] == 4
    assert any("Left out" in remark and named in remark for remark in oracle["remarks"])
    contrastive = api.check_training(**job, strategy="contrastive")
    assert contrastive["questions"] == 6
    assert any("answer alone" in remark and named in remark for remark in contrastive["remarks"])


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_folder_with_other_files_is_left_alone(job, overwrite):
    Path("out").mkdir()
    Path("out/thesis.tex").write_text("precious")
    with pytest.raises(EgoqaError, match="egoqa did not train into it"):
        api.train(**job, overwrite=overwrite)
    assert [path.name for path in Path("out").iterdir()] == ["thesis.tex"]


def test_a_folder_that_is_being_trained_into(job):
    with Folder(Path("out")).locked(), pytest.raises(EgoqaError, match="another process is training"):
        api.train(**job)


def test_a_missing_extra(job):
    arguments = "train", job["task"], "--model", job["model"], "--data", job["data"], "--out", "out"
    assert 'pip install ".[train]"' in call(*arguments, prelude=without("torch"), status=1).stderr


def test_help_needs_nothing_heavy():
    assert "--strategy" in call("train", "--help", prelude=without(*HEAVY, "peft", "PIL")).stdout


@pytest.mark.parametrize("remembered", [False, True])
def test_a_dry_run_refuses_a_missing_model_folder_as_a_training_does(egoqa, job, remembered):
    if remembered:
        with Folder(Path("out")).locked(), pytest.raises(EgoqaError, match="another process is training"):
            api.train(**job)
    shutil.rmtree(job["model"].removeprefix("hf/"))
    arguments = "train", job["task"], "--model", job["model"], "--data", job["data"], "--out", "out"
    real, dry = (egoqa(*arguments, *more, status=1).stderr for more in ([], ["--dry-run"]))
    assert "no such model folder" in real and dry == real


def test_a_dry_run_says_that_it_has_not_found_a_model_that_may_be_on_the_hub(job):
    here, absent = (api.check_training(**job | more)["remarks"] for more in ({}, {"model": "hf/models/mistyped"}))
    [remark] = set(absent) - set(here)
    assert remark.startswith("hf/models/mistyped is not on this machine")


def test_a_dry_run_prints_the_recipe(egoqa, job):
    arguments = "--model", job["model"], "--data", job["data"], "--out", "out", "--epochs", 5, "--dry-run"
    printed = json.loads(egoqa("train", job["task"], *arguments, "--json").stdout)
    assert printed == json.loads(json.dumps(api.check_training(**job | {"out": "out", "epochs": 5})))
    assert (printed["recipe"]["epochs"], printed["state"]) == (5, "new")
    lines = [" ".join(line.split()) for line in egoqa("train", job["task"], *arguments).stdout.splitlines()]
    assert {"--epochs 5", f"Steps {printed['steps']}", "The folder out is new. Nothing was trained."} <= {*lines}
    assert "need --dry-run" in egoqa("train", job["task"], *arguments[:-1], "--json", status=2).stderr
