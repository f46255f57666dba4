"""Pages for people who may not see the dataset's answers."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egoqa import api
from egoqa.errors import EgoqaError
from egoqa.harness.report.page.build import build_page
from kit.commands import prompt_text
from kit.data import edit, make_egocross
from kit.results import made, questions
from kit.servers import OpenAIServer
from kit.videos import write_qaego4d


def echo(body):
    """The worst model for a secret: it repeats all that it was told."""
    return f"I was told: {prompt_text(body)!r}\nFinal Answer: A"


def pages(name, task, data, reply=echo, **chosen):
    """The page without answers, and the whole one."""
    with OpenAIServer(reply) as server:
        judge = {"judge": f"openai/judge@{server.url}"} if task.endswith("open") else {}
        api.run(task, model="openai/m", base_url=server.url, data=data, out=f"{name}/run", **judge, **chosen)
    for answers in (False, True):
        api.view(f"{name}/run", f"{name}/{answers}.html", answers=answers)
    return [Path(f"{name}/{answers}.html").read_text() for answers in (False, True)]


def assert_only_the_whole_page_differs(one, two):
    assert one[0] == two[0]
    assert one[1] != two[1]


@pytest.mark.parametrize(
    "chosen",
    [{"method": "zero-shot", "vote": 2}, {"method": "icl", "split": "support"}, {"method": "rd", "shuffles": 2}],
    ids=lambda chosen: chosen["method"],
)
def test_the_page_is_the_same_whatever_the_answers_are(chosen):
    def other_answers(rows):
        for row in rows:
            row.update(correct_option_letter="D", answer_text="yellow", detailed_answer="It is not red.")

    def other_support(rows):
        for row in rows:
            row["messages"][1]["content"] = "D"

    one, two = (make_egocross(f"{name}/data", questions=4).resolve() for name in ("one", "two"))
    edit(two / "egocross_testbed/egocross_testbed_answers.json", other_answers)
    edit(two / "EgoCross_support_set/train.json", other_support)
    first, second = pages("one", "egocross", one, **chosen), pages("two", "egocross", two, **chosen)
    assert_only_the_whole_page_differs(first, second)
    assert ("I was told" in first[0]) == (chosen["method"] == "zero-shot")


@pytest.mark.parametrize(
    ("task", "video"), [("qaego4d-close", "oracle"), ("qaego4d-close", "without-oracle"), ("qaego4d-open", "full")]
)
def test_the_page_is_the_same_wherever_the_answers_are_shown(task, video, tmp_path, without_metrics):
    def moved(rows):
        for row in rows:
            row.update(moment_start_frame=37.0, moment_end_frame=97.0)
            wrong = row.get("wrong_answers", ["no idea"])
            row["answer"], wrong[0] = wrong[0], row["answer"]

    def reply(body):
        if body["model"] == "judge":
            return json.dumps({"pred": "no" if "no idea" in prompt_text(body) else "yes", "score": 3})
        return "red" if task.endswith("open") else echo(body)

    one, two = (write_qaego4d(tmp_path / name / "data", clips=1) for name in ("one", "two"))
    for path in two.glob("annotations.*.json"):
        edit(path, moved)
    chosen = {"video": video, "max_frames": 2, "resolution": 32, "timestamps": "all"}
    chosen |= {} if task.endswith("open") else {"shuffles": 0}
    assert_only_the_whole_page_differs(
        pages("one", task, one, reply, **chosen), pages("two", task, two, reply, **chosen)
    )


@pytest.mark.parametrize("chosen", [{"video": "oracle", "timestamps": "all"}, {"method": "icl"}])
def test_open_answers_that_could_quote_a_secret_are_refused(chosen, tmp_path, without_metrics):
    data = write_qaego4d(tmp_path / "data", clips=1)
    with OpenAIServer(lambda body: f"I was told: {prompt_text(body)!r}") as server:
        small = {"max_frames": 2, "resolution": 32}
        api.run("qaego4d-open", model="openai/m", base_url=server.url, data=data, out="run", **small, **chosen)
    with pytest.raises(EgoqaError, match="--no-questions"):
        api.view("run", "page.html", answers=False)
    api.view("run", "page.html", answers=False, questions=False)
    assert "I was told" not in Path("page.html").read_text()


letters = st.text("ABCD", min_size=12, max_size=12)


@settings(max_examples=15)
@given(letters, letters, st.lists(letters, min_size=1, max_size=3))
def test_no_total_remark_or_error_text_gives_an_answer_away(one, two, predictions):
    def page(answers):
        samples = [replace(sample, answer=answer) for sample, answer in zip(questions(12), answers, strict=True)]
        about = {
            "remarks": [f"Odd rows: {answers}"],
            "replaced_answers": {"0": [answers[0]]},
            "damaged": {"1": answers},
        }
        runs = [made(samples, predicted, header=about) for predicted in predictions]
        failed = replace(runs[0].records[0], status="error", error=f"no frame in {answers}", prediction=None)
        runs[0] = replace(runs[0], records=[failed, *runs[0].records[1:]])
        return build_page(runs, answers=False).html

    assert page(one) == page(two)


def test_a_page_of_scores_holds_no_question_reply_or_frame(egoqa, data):
    for method in ("zero-shot", "rd"):
        with OpenAIServer(lambda body: "Hard to tell, secretly.") as server:
            api.run("egocross", model="openai/m", base_url=server.url, data=data, out=method, method=method)
    assert "8 questions, 0 frames" in egoqa("view", "zero-shot", "rd", "--no-questions").stderr
    content = re.search(r'id="data">(.*?)</script>', Path("report.html").read_text())[1]
    assert not re.search(r'secretly|clip \d|yellow|"ids"', content)
    assert json.loads(content)["rows"][0]["score"]["text"] == "0.0%"
