"""A real vLLM against `hf/`, with the published SmolVLM2 on real frames. Needs vLLM on the PATH or in $EGOQA_VLLM.

The options are other questions' answers, so the accuracy means nothing.
"""

import csv
import os
import shutil
import signal
import subprocess

import pytest

from egoqa import api
from kit.commands import command, flags
from kit.tiny import EXACT, real_model, tiny_adapter, tiny_model
from kit.vllm import running, until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which(os.environ.get("EGOQA_VLLM", "vllm")), reason="vLLM is not installed"),
]

SMOL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
SMALL = {"max_frames": 2, "max_tokens": 16, **EXACT}
ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [12, 10, 10]}  # vLLM needs heads this wide
QUICK_START = {"vllm_args": "--enforce-eager"}


@pytest.fixture
def frames(shared, tmp_path):
    source, folder = shared / "data/egoblind-frames", tmp_path / "questions"
    folder.mkdir()
    for split, count in (("test", 4), ("support", 2)):
        with open(source / f"{split}.csv", newline="") as file:
            rows = list(csv.DictReader(file))
        with open(folder / f"{split}.csv", "w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["id", "clip", "question", "A", "B", "C", "answer"])
            for n, row in enumerate(rows[:count]):
                options = [other["answer0"] for other in rows[count + 2 * n : count + 2 * n + 2]]
                options.insert(n % 3, row["answer0"])
                name = row["question_id"]
                table.writerow([name, source / "clips" / name, row["question"], *options, "ABC"[n % 3]])
    return folder


def assert_alike(name, data, more=QUICK_START, **settings):
    """In float32 the two engines make the same calls, and get the same tokens and replies."""
    ours = api.run("table", model=f"hf/{name}", data=data, **SMALL, **settings)
    theirs = api.run("table", model=f"vllm/{name}", data=data, **SMALL, **settings, **more)
    assert theirs.complete
    assert theirs.spent.calls
    assert not theirs.calls.keys() & ours.calls.keys()
    for one, other in zip(*(sorted(r.calls.values(), key=lambda c: c.label) for r in (ours, theirs)), strict=True):
        assert one.request == other.request
        assert (one.response.usage.input, one.response.text) == (other.response.usage.input, other.response.text)
        assert other.response.values == (one.response.values and pytest.approx(one.response.values, abs=0.01))
    return theirs


def test_every_way_of_asking_gives_the_replies_of_hf(frames):
    with api.keeping_vllm():
        api.estimate("table", model=f"vllm/{SMOL}", data=frames, method="rd", **SMALL)
        assert_alike(SMOL, frames)
        assert_alike(SMOL, frames, answer_by="logprobs")
        for method in ("icl", "rd"):
            run = assert_alike(SMOL, frames, method=method)
            assert sum(call.response.usage.cached > 128 for call in run.calls.values()) >= 3


@pytest.mark.parametrize("recipe", [{"rank": 4}, {"rank": 4, "layers": "language"}, {"tune": "full"}], ids=str)
def test_a_tuned_model_answers_as_under_hf_and_not_as_its_base(frames, recipe):
    steps = {"epochs": 2, "effective_batch": 1, "warmup_steps": 0, "learning_rate": 3e-4, "max_frames": 1}
    tuned = api.train("table", model=f"vllm/{SMOL}", data=frames, out="tuned", **steps, **EXACT, **recipe)
    run = assert_alike(SMOL, frames, adapter=tuned, answer_by="logprobs")
    base = api.run("table", model=f"hf/{SMOL}", data=frames, answer_by="logprobs", **SMALL)
    values = [{call.label: call.response.values for call in one.calls.values()} for one in (run, base)]
    assert all(values[0][label] != pytest.approx(before, abs=0.05) for label, before in values[1].items())


@pytest.mark.parametrize("tuned", [False, True])
def test_qwen3_vl_gets_the_prompts_of_hf(frames, shared, tmp_path, tuned):
    """Its published tokenizer, template and processor, with tiny random weights."""
    text = {"head_dim": 64, "rope_parameters": ROPE | {"mrope_interleaved": True}}
    model = real_model(shared / "data/models/qwen3-vl-4b", tmp_path / "qwen", text=text)
    adapter = tiny_adapter(model, tmp_path / "adapter") if tuned else None
    assert_alike(model, frames, adapter=adapter, method="icl", answer_by="logprobs")


@pytest.mark.parametrize("family", ["qwen2_vl", "qwen2_5_vl", "internvl"])
def test_other_architectures_answer_as_under_hf(frames, tmp_path, family):
    text = {"hidden_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 64}
    if family.startswith("qwen"):
        text["rope_parameters"] = ROPE
    model = tiny_model(family, tmp_path / family, text=text)
    adapter = tiny_adapter(model, tmp_path / "adapter") if family.startswith("qwen") else None
    assert_alike(model, frames, adapter=adapter, method="icl", answer_by="logprobs")


def test_a_model_that_overflows_stops_the_run(frames, tmp_path):
    from safetensors.torch import load_file, save_file

    model = tiny_model("qwen3_vl", tmp_path / "model", text={"head_dim": 64, "rope_parameters": ROPE})
    weights = load_file(file := model / "model.safetensors")
    save_file(weights | {"lm_head.weight": weights["lm_head.weight"] * float("nan")}, file)
    with pytest.raises(api.Stopped, match="the model's output is not a number"):
        api.run("table", model=f"vllm/{model}", data=frames, **SMALL, **QUICK_START)


def test_two_replicas_build_a_dialogue(frames):
    run = assert_alike(SMOL, frames, QUICK_START | {"workers": 2}, method="rd")
    turns = [call.response.usage for call in run.calls.values() if call.phase == "dialogue"]
    assert sum(not usage.cached for usage in turns) == 1


def test_a_flag_that_vllm_refuses_is_named(frames):
    with pytest.raises(api.Stopped, match=r"vLLM did not start .*unrecognized arguments: --no-such-flag"):
        api.run("table", model=f"vllm/{SMOL}", data=frames, vllm_args="--no-such-flag", **SMALL)


def test_a_server_whose_engine_is_killed_stops_the_run_with_the_cause(frames):
    import psutil

    class Killer(api.Watcher):
        def note(self, message):
            for process in psutil.Process().children(recursive=True) if "runs on vLLM" in message else ():
                if "EngineCore" in " ".join(process.cmdline()):
                    process.kill()

    with pytest.raises(api.Stopped, match=r"vLLM has stopped .*one of its processes was killed"):
        api.run("table", model=f"vllm/{SMOL}", data=frames, watcher=Killer(), **SMALL, **QUICK_START)


def test_no_process_is_left_after_a_kill(frames):
    import psutil

    settings = {"model": f"vllm/{SMOL}", "data": frames, "out": "run", **SMALL, **QUICK_START}
    with subprocess.Popen(command("run", "table", *flags(settings)), stderr=subprocess.PIPE, text=True) as egoqa:
        next(line for line in egoqa.stderr if "runs on vLLM" in line)
        started = psutil.Process(egoqa.pid).children(recursive=True)
        assert any("EngineCore" in " ".join(process.cmdline()) for process in started)
        egoqa.send_signal(signal.SIGKILL)
    until(lambda: not running(process.pid for process in started))
