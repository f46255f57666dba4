import json
from pathlib import Path
from string import ascii_uppercase

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from egoqa.harness.parsing import parse_choice, parse_open, parse_verdict

TOOLS = ["hook", "bipolar", "clipper", "forceps"]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.mark.parametrize("path", sorted((Path(__file__).parent / "replies").glob("*.txt")), ids=lambda path: path.stem)
def test_invented_replies(path: Path) -> None:
    options: list[str] = []
    misread = []
    for line in path.read_text(encoding="utf-8").splitlines():
        label, _, reply = line.partition(" ")
        if label == "@":
            options = reply.split(" | ")
        elif label not in ("", "#"):
            letter = parse_choice(reply.replace("⏎", "\n"), options, cut_off="!" in label) or "-"
            if letter != label[0] and not (letter == "-" and "?" in label):
                misread.append(f"{letter} for {line}")
    assert options
    assert misread == []


def test_one_example_of_each_kind(shared) -> None:
    rows = [json.loads(line) for line in (shared / "data/replies.jsonl").read_text(encoding="utf-8").splitlines()]
    read = {row["kind"]: parse_choice(row["reply"], row["options"]) for row in rows}
    assert read == {row["kind"]: row["expected"] for row in rows}


def test_the_kinds_of_real_reply_that_were_misread(shared) -> None:
    for line in (shared / "data/cases/replies.jsonl").read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        letter = parse_choice(row["reply"], row["options"])
        only_paraphrased = row["kind"] == "denied_option_wins"
        assert letter == row["expected"] or (letter is None and only_paraphrased), row["reply"]


def test_verdicts_brackets_and_lists_that_were_misread(shared) -> None:
    may_decline = ("option_after_because", "answer_then_relative_clause", "chinese_declared", "other_language_label")
    for line in (shared / "data/cases/replies-2.jsonl").read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        letter = parse_choice(row["reply"], row["options"])
        assert letter == row["expected"] or (letter is None and row["kind"] in may_decline), row["reply"]


def test_every_real_option_by_letter_and_by_text(shared) -> None:
    rows = json.loads((shared / "data/egocross/egocross_testbed_imgs.json").read_text(encoding="utf-8"))
    for options in {tuple(sorted(option[3:] for option in row["options"])) for row in rows}:
        for index, text in enumerate(options):
            letter, other = "ABCD"[index], options[index - 1]
            by_text = letter if options.count(text) == 1 else None
            assert parse_choice(f"Final Answer: {letter}: {text}", options) == letter, options
            assert parse_choice(f"From the frames, I would say {text}.", options) == by_text, options
            assert other == text or parse_choice(f"{letter}. {other}", options) is None, options


@pytest.mark.parametrize("count", [0, 1, 27])
def test_rejects_an_impossible_number_of_options(count: int) -> None:
    with pytest.raises(ValueError, match="2 to 26 options"):
        parse_choice("A", [f"option {number}" for number in range(count)])


@pytest.mark.parametrize("letter", ascii_uppercase)
def test_all_26_letters(letter: str) -> None:
    options = [f"drawer {number}" for number in range(26)]
    for form in ("{}", "Final Answer: {}", "The answer is {}.", "**({})**"):
        assert parse_choice(form.format(letter), options) == letter


@pytest.mark.parametrize("reply", ["", " ", "\n\n"])
def test_a_blank_reply_is_not_a_blank_option(reply: str) -> None:
    assert parse_choice(reply, ["", "hook"]) is None


PIECES = [
    *"ABCDEIabx12.,:;?!()[]{}\"'*\\/-→@\n",
    *["Final Answer:", "the answer is", "not", "or", "Wait,", "Option", "<think>", "</think>", "<answer>", "\\boxed{"],
    *['{"prediction":', '"score":', "this is the answer", "hook", "forceps", "1.5s", "2-3", "can't", "é", "答案"],
]
soup = st.lists(st.sampled_from(PIECES), max_size=25).flatmap(lambda p: st.sampled_from([" ".join(p), "".join(p)]))


@seeded
@given(soup | st.text(), st.just(TOOLS) | st.lists(soup | st.text(), min_size=2, max_size=26), st.booleans())
def test_any_input_gives_a_letter_in_range_or_none(reply: str, options: list[str], cut_off: bool) -> None:
    assert parse_choice(reply, options, cut_off=cut_off) in (None, *ascii_uppercase[: len(options)])
    assert parse_open(reply) != ""
    verdict = parse_verdict(reply)
    assert verdict is None or 0 <= verdict.score <= 5


@seeded
@given(soup.filter(lambda text: "think>" not in text), st.sampled_from("ABCD"))
def test_thinking_never_counts(thought: str, letter: str) -> None:
    assert parse_choice(f"<think>{thought}</think>{letter}", TOOLS) == letter
    assert parse_choice(f"{thought}</think>\nFinal Answer: {letter}", TOOLS) == letter
    assert parse_choice(f"<think>{thought}", TOOLS) is None


@seeded
@given(soup, st.sampled_from(["Final Answer: {}", "**Final answer:** {}."]), st.sampled_from("ABCD"))
def test_a_final_line_is_read_after_any_reasoning(reasoning: str, form: str, letter: str) -> None:
    assume("think>" not in reasoning and "Final" not in reasoning)
    assert parse_choice(f"{reasoning}\n{form.format(letter)}", TOOLS) == letter


@seeded
@given(st.permutations(["board", "battery", "battery connector", "power supply", "power supply cables"]), st.data())
def test_text_follows_its_option_through_any_order(options: list[str], data: st.DataObject) -> None:
    text = data.draw(st.sampled_from(options))
    form = data.draw(st.sampled_from(["{}", "It is the {}.", "Answer: {}", "The hand holds a {} for a while."]))
    assert parse_choice(form.format(text), options) == "ABCDE"[options.index(text)]


@pytest.mark.parametrize(
    "reply",
    [
        "Final Answer: battery connector",
        "A cable is attached. The answer is B: battery connector, since the battery stays put.",
        "A. battery: untouched.\nB. battery connector: held.\nC. board: untouched.\n\nFinal Answer: B",
        "Option A is not it, and option C is wrong. So the answer is the battery connector.",
        '{"reason": "Not the battery, so A is out.", "prediction": "battery connector"}',
        "<think>The answer is A.</think>\n<answer>B</answer>",
    ],
)
def test_no_cut_turns_a_right_answer_into_a_wrong_one(reply: str) -> None:
    options = ["battery", "battery connector", "board"]
    assert parse_choice(reply, options) == "B"
    wrong = [end for end in range(2, len(reply)) if parse_choice(reply[:end], options, cut_off=True) not in (None, "B")]
    assert [reply[:end] for end in wrong] == []


@pytest.mark.parametrize(
    "unit",
    [
        "A ",
        "A. ",
        "A\nB\n",
        "(",
        " ",
        "\n",
        "*",
        '"',
        '\\"',
        " 'a",
        "{",
        '{"answer":',
        "<answer>",
        "\\boxed{",
        ". [[A",
        "Option A. This is wrong. ",
        "1.",
        "x",
    ],
)
def test_a_long_run_of_junk(unit: str) -> None:
    junk = unit * (30_000 // len(unit))
    assert parse_choice(junk + "\nFinal Answer: D", TOOLS) == "D"
    assert parse_choice(junk + "\nSo the answer is D, I think.", TOOLS) in ("D", None)
    assert parse_verdict(junk) is None
    assert len(parse_open(junk) or "") <= len(junk)


def test_every_real_option_that_begins_with_the_wearer(shared) -> None:
    rows = json.loads((shared / "data/benchmarks/egoschema/subset_anno.json").read_text(encoding="utf-8"))
    for row in list(rows.values())[::10]:
        options = [row[f"option {index}"] for index in range(5)]
        for letter, text in zip("ABCDE", options, strict=True):
            for reply in (f"{letter}. {text}", f"The answer is: {text}", f"Answer: ({letter}) {text}"):
                assert parse_choice(reply, options) == letter, reply


def test_an_answer_in_the_middle_of_a_runaway_reply() -> None:
    filler = "The light flickers. " * 2_000
    assert parse_choice(f"Answer: A\n{filler}\nFinal Answer: C\n{filler}", TOOLS) == "C"
