"""--method route, and the routes files that `tune` writes."""

import random
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from egoqa import api
from egoqa.api.tuning import tune
from egoqa.harness.engine.dry_run import seed_matters
from egoqa.harness.report.tuning import Scored, choose, held_out_score
from kit.colours import OPTIONS, last_text, write_table
from kit.commands import prompt_text
from kit.data import draw, edit

ROUTES = """
[default]
method = "zero-shot"

[[routes]]
domain = "surgery"
type = "Object Counting"
method = "rd"

[[routes]]
type = "object counting"
method = "verify"
method_option = { chunk = 1 }

[[routes]]
domain = "animal"
method = "icl"
frames_by = "question"
max_frames = 1
"""
ROUTED = {"method": "route", "method_option": "routes=routes.toml"}


def test_each_group_is_asked_as_its_method_alone_would_ask_it(run, options, embedded):
    Path("routes.toml").write_text(ROUTES)
    estimate = api.estimate("egocross", **options, **ROUTED)
    made = run(**ROUTED, out="run")
    assert (estimate["calls"], estimate["at_least"]) == (made.spent.calls, False)
    alone = [
        run(domain="xsports"),
        run(domain="surgery", method="rd"),
        run(domain="industry", method="verify", method_option="chunk=1"),
        run(domain="animal", method="icl", frames_by="question", max_frames=1),
    ]
    assert {key for other in alone for key in other.calls} == made.calls.keys()
    remarks = api.summarize(made)["remarks"]
    assert "Routed to rd: 2 questions, 2 with examples." in remarks
    assert not any("asked zero-shot" in remark for remark in remarks)
    Path("routes.toml").unlink()
    shutil.rmtree(options["data"])
    assert api.replay("run").ok


def test_the_files_content_and_not_its_name_makes_the_run(run):
    Path("routes.toml").write_text('[default]\nmethod = "icl"')
    first = run(**ROUTED, limit=1)
    assert run(method="route", method_option={"routes": {"default": {"method": "icl"}}}, limit=1).folder == first.folder
    Path("routes.toml").write_text('[default]\nmethod = "zero-shot"')
    assert run(**ROUTED, limit=1).folder != first.folder


def test_a_run_folder_cannot_name_a_file_to_read(run):
    Path("routes.toml").write_text('[default]\nmethod = "icl"')
    run(**ROUTED, limit=1, out="run")
    edit(Path("run/run.json"), lambda header: header["settings"].update(method_option=["routes=routes.toml"]))
    with pytest.raises(api.EgoqaError, match="not a path"):
        api.replay("run")


def test_code_that_a_routes_file_names_is_imported_only_with_trust(run, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("routed.py").write_text("from egoqa.api import Method\nclass Mine(Method): pass")
    Path("routes.toml").write_text('[default]\nmethod = "routed:Mine"')
    with pytest.raises(api.EgoqaError, match=r"routes\.toml.*--trust routed:Mine"):
        run(**ROUTED)
    assert "routed" not in sys.modules
    made = run(**ROUTED, trust=["routed:Mine"], limit=1, temperature=0, out="run")
    assert (list(made.header.method_code), seed_matters(made)) == (["routed"], True)
    del sys.modules["routed"]
    with pytest.raises(api.EgoqaError, match="--trust routed:Mine"):
        api.replay("run")
    assert "routed" not in sys.modules
    assert api.replay("run", trust=["routed:Mine"]).ok
    del sys.modules["routed"]


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ('{type = "counting", method = "rd"}', "no question takes the route for counting"),
        ('{method = "rd"}', "route 1: each route names a domain or a type"),
        ('{domain = "animal", method = "rd", model = "x"}', "route 1: unknown key 'model'"),
        ('{domain = "animal", method = "rd", max_frames = 0}', "--max-frames must be"),
        ('{domain = "animal", method = "route"}', "cannot lead to other routes"),
        ('{domain = "animal", method = "verify", answer_by = "logprobs"}', "answer_by does nothing"),
        ('{domain = "animal", method = "rd"}, {domain = "animal", type = "x", method = "icl"}', "an earlier route"),
        ("7", "must be a table"),
    ],
)
def test_a_faulty_route_is_refused(run, routes, message):
    Path("routes.toml").write_text(f'routes = [{routes}]\n[default]\nmethod = "icl"')
    with pytest.raises(api.EgoqaError, match=message):
        run(**ROUTED)


def test_tune_routes_a_group_only_on_real_evidence(options, server, tmp_path):
    """Examples help with all of `usual`, and spoil `rare` and `odd`. Only `odd` has enough questions to show it."""
    kinds = ["usual"] * 13 + ["odd"] * 7 + ["rare"] * 3
    rows = [
        {"clip": f"{n}.png", "question": f"{kind} {n}?", "type": kind, "answer": "A", **OPTIONS}
        for n, kind in enumerate(kinds)
    ]
    for row in rows:
        draw(tmp_path / "own" / row["clip"], row["clip"], (16, 16))
    settings = options | {"task": "table", "data": write_table(tmp_path / "own/support.csv", rows), "split": "support"}
    server.reply = lambda body: "A" if (prompt_text(body).count("?") > 1) == ("usual" in last_text(body)) else "B"
    api.run(**settings, out="plain")
    api.run(**settings, method="icl", support_size=2, timestamps="all", out="icl")
    tuned = tune(["plain", "icl"])
    assert tomllib.loads(Path("routes.toml").read_text()) == {
        "default": {"method": "icl", "timestamps": "all", "max_frames": 8},
        "routes": [{"domain": "all", "type": "odd", "method": "zero-shot", "max_frames": 8}],
    }
    routed = api.run(**settings, **ROUTED, support_size=2)
    assert (routed.spent.calls, api.summarize(routed)["correct"], tuned["held_out"]) == (0, 20, 20 / 23)
    Path("routes.toml").write_text('[default]\nmethod = "rd"')
    with pytest.raises(api.EgoqaError, match="has other content"):
        tune(["plain", "icl"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"split": "test"}, "on the test split"), ({"temperature": 0.5}, "differ in temperature")],
)
def test_tune_refuses_runs_that_it_must_not_choose_from(run, settings, message):
    run(split="support", out="one")
    run(**{"split": "support", "method": "icl", "out": "two"} | settings)
    with pytest.raises(api.EgoqaError, match=message):
        tune(["one", "two"])
    assert not Path("routes.toml").exists()


def test_equally_good_runs_are_hardly_ever_routed():
    luck, sizes = random.Random(0), [4, 10, 6, 2, 6, 7, 2, 3, 4, 3, 2, 3, 4, 4, 4, 6, 3, 5, 2]  # EgoCross's groups

    def support_set():
        groups = [("all", str(group)) for group, size in enumerate(sizes) for _ in range(size)]
        return [Scored(g, str(n), tuple(float(luck.random() < 0.5) for _ in range(4))) for n, g in enumerate(groups)]

    assert sum(bool(choose(support_set()).own) for _ in range(100)) <= 5


def test_the_held_out_score_does_not_profit_from_the_question_itself():
    assert held_out_score([Scored(("a", "b"), "1", (1, 0)), Scored(("a", "b"), "2", (0, 1))]) == 0
