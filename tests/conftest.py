import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from filelock import FileLock
from hypothesis import settings

from egoqa import api
from egoqa.cli import cli
from kit.data import SHARED, make_egocross
from kit.docs import MODEL, ROOT, SMALL_MODEL, blocks, commands
from kit.hub import FileServer, Hub
from kit.servers import OpenAIServer

if "PYTEST_XDIST_WORKER" in os.environ:
    # Side by side, torch's threads would spend most of their time waiting for each other.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# Otherwise the hub's client asks the real hub how to describe itself, whichever server it is talking to.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

SERVICE_VARIABLES = (
    "OPENAI_", "GEMINI_", "GOOGLE_", "CLOUDSDK_", "ANTHROPIC_", "AZURE_", "OPENROUTER_", "OLLAMA_", "EGOQA_MODELS",
)  # fmt: skip

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_real_datasets(tmp_path_factory):
    """Datasets are asked of a loopback port that we hold and that refuses. Models still come from the hub."""
    with socket.socket() as held, pytest.MonkeyPatch.context() as patch:
        held.bind(("127.0.0.1", 0))
        for name in ("EGOQA_DATA_HUB", "EGOQA_DATA_MIRROR"):
            patch.setenv(name, f"http://127.0.0.1:{held.getsockname()[1]}")
        patch.setenv("EGOQA_DATA_HOME", str(tmp_path_factory.mktemp("data-home")))
        yield


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test sees the user's cache, data, state, keys or servers, and no dry run asks the hub."""
    monkeypatch.setenv("EGOQA_CACHE", str(tmp_path / "default-cache"))
    monkeypatch.setenv("EGOQA_DATA_HOME", str(tmp_path / "data-home"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("COLUMNS", "80")
    for name in list(os.environ):
        if name.startswith(SERVICE_VARIABLES):
            monkeypatch.delenv(name)
    monkeypatch.setattr("egoqa.harness.models.hf.estimates.look_up_commit", lambda spec: None)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("the real question files and clips are not at ../shared")
    return SHARED


@pytest.fixture(scope="session")
def standin(shared, tmp_path_factory):
    """The 957 real questions with stand-in frames, built once for all workers. Do not change it."""
    if ready := os.environ.get("EGOQA_TEST_STANDIN"):
        return type(shared)(ready)
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "standin"
    with FileLock(f"{folder}.lock"):
        if not (folder / "egocross_testbed/egocross_testbed_answers.json").exists():
            subprocess.run([sys.executable, shared / "tools/make_standin.py", folder], check=True)
    return folder


@pytest.fixture
def data(tmp_path):
    return make_egocross(tmp_path / "data")


@pytest.fixture
def egoqa():
    """Calls the command line in this process. A traceback, or another exit status than `status`, fails the test."""

    def call(*arguments, status=0):
        result = CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return call


@pytest.fixture
def server():
    with OpenAIServer() as running:
        yield running


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Stands in for the hub, GitHub and any other web server from which a dataset is fetched."""
    with FileServer() as files, Hub(files) as running:
        monkeypatch.setenv("EGOQA_DATA_HUB", running.root)
        monkeypatch.setenv("EGOQA_DATA_MIRROR", files.root)
        monkeypatch.setenv("HF_TOKEN", running.token)
        yield running


@pytest.fixture
def options(data, server, tmp_path):
    """The settings of a small run against the loopback server."""
    return {"model": "openai/stand-in", "base_url": server.url, "data": data, "cache": tmp_path / "cache"}


@pytest.fixture
def run(options):
    return lambda task="egocross", **settings: api.run(task, **(options | settings))


@pytest.fixture
def without_metrics(monkeypatch):
    """For tests of open answers that are not about the text metrics, which take seconds to load."""
    monkeypatch.setattr("egoqa.harness.engine.planning.METRICS", ())


@pytest.fixture
def importing(monkeypatch):
    """For tests that write modules and import them. Bytecode would hide an edit made within the same second."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.fixture
def follow(server, egoqa, monkeypatch):
    """Saves a page's named files and runs its commands, but for those with a word of `unless`."""
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def page(name, unless=(), only=None):
        for language, text in blocks(ROOT / "docs" / name):
            text = text.replace(MODEL, "openai/stand-in").replace(SMALL_MODEL, "openai/stand-in")
            if named := re.match(r"# (\S+\.(py|toml))\n", text):
                Path(named[1]).write_text(text)
            for program, *arguments in commands(text) if language == "sh" else []:
                if set(unless) & set(arguments) or (only and not {only, "demo"} & set(arguments)):
                    continue
                if program == "egoqa":
                    egoqa(*arguments)
                else:
                    subprocess.run([sys.executable, *["-m", "pytest"] * (program == "pytest"), *arguments], check=True)

    return page
