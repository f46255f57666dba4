"""Kills and several processes, for real. Everything stays on the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from egoqa import api
from egoqa.errors import EgoqaError
from kit import launched
from kit.training import Listener, distance, record

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs SIGKILL and the interface lo")


def launch(*jobs, processes=1):
    Path("jobs.json").write_text(json.dumps(jobs))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node {processes} --master-addr 127.0.0.1 --master-port {port}"
    command = [sys.executable, *(torchrun.split() if processes > 1 else []), launched.__file__, "jobs.json"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)


def losses(folder):
    return [entry["loss"] for entry in record(folder)["losses"]]


def test_a_killed_training_resumes_to_the_same_weights(tiny, quick, seen):
    job = quick | {"model": tiny("qwen3_vl"), "dropout": 0.3, "epochs": 3, "limit": 3, "effective_batch": 2}
    api.train(**job | {"out": "unbroken"})
    assert launch(job | {"kill_after": 4}).returncode == -signal.SIGKILL
    with pytest.raises(EgoqaError, match="this training is unfinished"):
        api.run(**seen, model=job["model"], adapter="out")
    with pytest.raises(EgoqaError, match="different training"):
        api.train(**job, seed=1)
    Path("out/.saving/checkpoint-4").mkdir(parents=True)  # as a kill while saving leaves it
    Path("out/.saving/checkpoint-4/adapter_model.safetensors").write_text("half")
    api.train(**job, watcher=(listener := Listener()))
    assert len(listener.steps) == 4 and "resuming after step 2" in listener.notes[0]
    assert distance("out", "unbroken") == 0 and losses("out") == losses("unbroken")


def test_two_processes_match_one(tiny, quick):
    # Steps of three and two questions, so one process has a spare turn; and dropout is on.
    job = quick | {"model": tiny("qwen2_vl"), "limit": 5, "effective_batch": 3, "max_frames": 1, "dropout": 0.2}
    job["device"] = "cpu"  # on GPUs, each process would need one of its own
    jobs = {name: job | {"strategy": name, "out": name} for name in ("curriculum", "contrastive")}
    jobs["contrastive"] |= {"negatives": 1, "limit": 3, "gradient_checkpointing": True}
    # The second is begun by one process and finished by two.
    with pytest.raises(KeyboardInterrupt):
        api.train(**jobs["contrastive"] | {"epochs": 3}, watcher=Listener(stop_after=2))
    jobs["contrastive"]["epochs"] = 3
    done = launch(*jobs.values(), processes=2)
    assert done.returncode == 0, done.stderr
    for name, settings in jobs.items():
        api.train(**settings | {"out": f"one-{name}", "cache": "own"})
        assert record(name)["processes"] == 2
        assert losses(name) == pytest.approx(losses(f"one-{name}"), rel=1e-4)
        assert distance(name, f"one-{name}") < 1e-4 < 1e-3 < distance(name, f"{name}/checkpoints/epoch-1")
    assert record("curriculum")["difficulty"] == pytest.approx(record("one-curriculum")["difficulty"])


@pytest.mark.slow
def test_sharded_training_matches_one_process_and_resumes(tiny, seen):
    job = seen | {"model": tiny("qwen2_vl"), "limit": 3, "epochs": 3, "learning_rate": 1e-3, "warmup_steps": 0}
    job["device"] = "cpu"
    jobs = {
        "full": job,
        "contrastive": job | {"strategy": "contrastive", "negatives": 1},
        "lora": job | {"tune": "lora", "model": tiny("video_llava"), "strategy": "multi-task"},
    }
    sharded = [settings | {"out": name, "fsdp": True} for name, settings in jobs.items()]
    assert launch(sharded[0] | {"kill_after": 2}, processes=2).returncode != 0
    assert api.check_training(**sharded[0])["state"] == "unfinished"
    done = launch(*sharded, sharded[0] | {"out": "mixed", "dtype": "bfloat16"}, processes=2)
    assert done.returncode == 0, done.stderr
    for name, settings in jobs.items():
        api.train(**settings, out=f"one-{name}")
        assert losses(name) == pytest.approx(losses(f"one-{name}"), rel=1e-4)
        assert distance(name, f"one-{name}") < 2e-4
    assert losses("mixed") == pytest.approx(losses("full"), rel=0.05)
    assert api.run(**seen, model=job["model"], adapter="full", limit=1, max_tokens=1).complete
