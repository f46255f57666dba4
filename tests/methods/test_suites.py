"""The shipped suites of the further methods."""

import pytest

from egoqa import api, suites
from egoqa.suites.files import read_suite
from kit.data import make_egocross
from kit.videos import write_qaego4d

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["egocross-methods", "qaego4d-methods"])
def test_a_suite_runs_and_each_row_replays(name, server, embedded, tmp_path):
    server.logprobs = lambda body: {"A": -0.5, "Yes": -1 - len(str(body["messages"][-1])) / 100}
    folder = tmp_path / "questions"
    data = make_egocross(folder, frames=5) if name == "egocross-methods" else write_qaego4d(folder, clips=1)
    small = {"limit": 2} | ({"resolution": 16, "shuffles": 2} if name == "qaego4d-methods" else {})
    suites.run_suite(name, data=data, out="suite", model="openai/stand-in", base_url=server.url, **small)
    compared = api.compare("suite")
    assert len(compared["runs"]) == len(read_suite(name).rows)
    assert all(api.replay(run["folder"]).ok for run in compared["runs"])
    assert any(run["evidence"] for run in compared["runs"]) == (name == "qaego4d-methods")
