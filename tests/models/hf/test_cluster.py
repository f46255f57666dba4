"""Real Ray workers on loopback."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from models.hf.support import ask, group, jobs, opened, texts

from egoqa.errors import EgoqaError, Stopped
from egoqa.harness.models.base import Failure

ray = pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")


def test_two_workers_match_one_process_also_when_one_is_killed(tiny, tmp_path, capfd):
    groups = [group(tmp_path, seed, questions=8) for seed in (0, 40)]
    requests, notes = groups[0] + groups[1], []
    with opened(tiny("qwen3_vl")) as backend:
        expected = texts(ask(backend, requests))
    assert len(set(expected)) > 8

    with opened(tiny("qwen3_vl"), notes.append, workers=2, batch_size=2) as cluster:
        family = psutil.Process().children(recursive=True)
        listening = {c.laddr.ip for p in family for c in _sockets(p) if c.status == psutil.CONN_LISTEN}
        assert listening
        assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        assert not any(part.endswith("dashboard.py") for process in family for part in _command(process))

        # Each group is back with the worker that holds its prefix, in whichever order the groups come.
        assert texts(ask(cluster, [groups[0][0], groups[1][0]])) == expected[::8]
        again = ask(cluster, [groups[1][1], groups[0][1]])
        assert all(reply.usage.cached > 100 for reply in again)
        assert texts(ask(cluster, requests)) == expected

        broken = group(tmp_path, 80, questions=2)
        Path(broken[0].messages[-1].parts[0].path).unlink()
        assert [isinstance(outcome, Failure) for outcome in ask(cluster, broken)] == [True, False]

        results = []
        for batch in cluster.complete(jobs(requests)):
            if not results:
                os.kill(max(cluster.workers.values(), key=lambda worker: len(worker.flights)).pid, signal.SIGKILL)
            results += batch
        assert sorted((int(job.key), reply.text) for job, reply in results) == list(enumerate(expected))
        assert len(cluster.workers) == 1
        assert "died" in notes[-1]

        os.kill(next(iter(cluster.workers.values())).pid, signal.SIGKILL)
        with pytest.raises(Stopped, match="every Ray worker"):
            ask(cluster, requests)
    assert not ray.is_initialized()
    assert capfd.readouterr().out == ""


@pytest.mark.slow
def test_joining_a_cluster_and_a_worker_that_cannot_load(tiny, tmp_path):
    from egoqa.harness.models.hf.cluster import connected

    script = """
import pathlib, sys
from models.hf.support import ask, group, opened, texts
model, folder, address = sys.argv[1:]
replies = []
for options in ({}, {"workers": 2, "ray_address": address}):
    with opened(model, **options) as backend:
        replies.append(texts(ask(backend, group(pathlib.Path(folder)))))
assert replies[0] == replies[1]
"""
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    broken = shutil.copytree(tiny("smolvlm"), tmp_path / "broken")
    (broken / "model.safetensors").write_text("cut off")
    with connected(None, 2):
        address = ray.get_runtime_context().gcs_address
        subprocess.run([sys.executable, "-c", script, tiny("smolvlm"), tmp_path, address], env=env, check=True)
        with pytest.raises(EgoqaError, match="on a Ray worker: cannot load"), opened(broken, workers=2):
            pass


def test_one_gpu_cannot_be_named_for_several_workers(tiny):
    with pytest.raises(EgoqaError, match="CUDA_VISIBLE_DEVICES"), opened(tiny("smolvlm"), workers=2, device="cuda:1"):
        pass


def _sockets(process):
    try:
        return process.net_connections()
    except psutil.NoSuchProcess:
        return []


def _command(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []
