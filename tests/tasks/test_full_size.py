"""The 957 real questions, with stand-in frames and made-up answers."""

import json
import os
import re
import shutil
import zipfile

from egoqa import api
from kit.commands import call
from kit.data import draw
from kit.servers import OpenAIServer


def test_reflective_dialogue_end_to_end(standin, shared, tmp_path):
    with OpenAIServer(keep_bodies=False) as server:
        arguments = ["run", "egocross", "--model", "openai/stand-in", "--base-url", server.url, "--method", "rd"]
        arguments.append("--details")
        cold = call(*arguments, "--data", standin, "--out", "run")
        assert server.calls == 957 + 160
        assert re.search(r"peak memory \d+ MB", cold.stderr)
        assert "51 questions were asked zero-shot" in cold.stdout

        moved = shutil.copytree(standin, tmp_path / "moved", copy_function=os.symlink)
        assert call(*arguments, "--data", moved, "--out", "again").stdout == cold.stdout
        assert server.calls == 957 + 160

        frame = next(moved.glob("egocross_testbed/EgoPet/generated/*/frames/*/frame_00001.jpg"))
        frame.unlink()
        draw(frame, "edited")
        call(*arguments, "--data", moved)
        assert server.calls == 957 + 160 + 1
    assert call("replay", "run", "--details").stdout == cold.stdout

    template = shared / "data/egocross/submission_template.json"
    assert api.submit("run", template, "submission.zip") == []
    with zipfile.ZipFile("submission.zip") as archive:
        rows = json.loads(archive.read("predictions.json"))
    assert [row | {"answer": ""} for row in rows] == json.loads(template.read_text())
    assert [row["answer"] for row in rows] == [record.prediction for record in api.read_run("run").records]


def test_a_real_submission_is_scored(standin, shared):
    path = shared / "data/egocross/first_place_predictions.json"
    key = json.loads((standin / "egocross_testbed/egocross_testbed_answers.json").read_text())
    pairs = zip(json.loads(path.read_text()), key, strict=True)
    expected = sum(row["answer"] == right["correct_option_letter"] for row, right in pairs)
    assert api.summarize(api.score(path, data=standin))["correct"] == expected


def test_a_dialogue_budget_brings_rd_near_zero_shot(standin):
    def tokens(**settings):
        return api.estimate("egocross", model="gemini/gemini-3.1-pro-preview", data=standin, **settings)["tokens"][
            "input"
        ]

    assert tokens(method="rd", dialogue_tokens=3000) < 1.5 * tokens()
