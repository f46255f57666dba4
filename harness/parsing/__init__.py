"""Read a model's reply: a choice among options, an open answer, or a judge's verdict."""

import json
import re
from collections.abc import Sequence
from string import ascii_uppercase

from egoqa.harness.parsing.markup import as_prose, undecorated, without_thinking
from egoqa.harness.parsing.verdict import Verdict, parse_verdict

__all__ = ["Verdict", "parse_choice", "parse_open", "parse_verdict"]

_FINAL_LINE = re.compile(r"\**Final [Aa]nswer\**:[* ]*([A-H])[*.]*")
_LETTER = re.compile(r"(?:Answer: )?([A-Z])\.?")
_LETTER_AS_TEXT = re.compile(r"\W*[A-Za-z]\W*")
_PLACE = re.compile(r"^(?:(?:in|on|at|inside) )?(?:(?:the|an?) )?")

_WRAPPED = re.compile(
    r"<answer>((?:[^<]|<(?!/?answer>))*+)|\\boxed\{(?:\\text\{([^{}]*+)\}|([^{}]*+))\}", re.IGNORECASE
)
_LABEL = re.compile(
    r"(?:^[ \t#>]{0,8}|(?<=[.!?] )|(?<=answer: ))(?P<open>[*_]{0,3})(?:final |short )?answer(?P<close>[*_]{0,3}) ?[:：]"
    r"(?P<after>[*_]{0,3}(?=\s|$))?",
    re.IGNORECASE | re.MULTILINE,
)


def parse_choice(reply: str, options: Sequence[str], *, cut_off: bool = False) -> str | None:
    """The letter of the option that the reply chooses, or None when in doubt: a wrong letter would be scored.

    `options` come without their letters. `cut_off` says that the reply hit the output limit.
    """
    if not 2 <= len(options) <= len(ascii_uppercase):
        raise ValueError(f"a question needs 2 to {len(ascii_uppercase)} options, not {len(options)}")
    text = without_thinking(reply).strip()
    letter = None if cut_off else _as_asked(text, options)
    letter = letter or _by_rules(text, options, cut_off)
    return letter if letter in tuple(ascii_uppercase[: len(options)]) else None


def _as_asked(text: str, options: Sequence[str]) -> str | None:
    """The letter, if the reply is in one of the forms that prompts ask for."""
    reasoning, _, last_line = text.rpartition("\n")
    if (final := _FINAL_LINE.fullmatch(last_line)) and "final" not in reasoning.lower():
        return final[1]
    if any(_LETTER_AS_TEXT.fullmatch(option) for option in options):
        return None  # the rules decide whether a letter in the reply is a label or this text
    if bare := _LETTER.fullmatch(text):
        return bare[1]
    if len(text) > 100 + 2 * max(map(len, options)):
        return None
    copy, *originals = (" ".join(undecorated(each).casefold().split()).rstrip(".") for each in (text, *options))
    if copy not in originals:  # "the sink" will do for "in the sink", and "jet ski" for "jetski"
        copy = copy.removeprefix("the ").replace(" ", "")
        originals = [_PLACE.sub("", each).replace(" ", "") for each in originals]
    return ascii_uppercase[originals.index(copy)] if copy and originals.count(copy) == 1 else None


def _by_rules(text: str, options: Sequence[str], cut_off: bool) -> str | None:
    # Compiling the rules takes longer than scoring a whole run whose replies keep to the format.
    from egoqa.harness.parsing import explicit, mentions, statements

    marked = mentions.mark(as_prose(text), options, cut_off=cut_off)
    if answer := explicit.read(marked, cut_off=cut_off):
        return answer
    return None if cut_off else statements.read(marked)


def parse_open(reply: str) -> str | None:
    """The reply without its thinking and its answer label or wrapper, or None if that leaves nothing."""
    text = _json_answer(without_thinking(reply).strip())
    if wrapped := _WRAPPED.findall(text):
        text = "".join(wrapped[-1]).strip()
    if labels := list(_LABEL.finditer(text)):
        # A model that loops may stop just after a label.
        ends = [label.start() for label in labels[1:]] + [len(text)]
        answers = [(label, text[label.end() : end].strip()) for label, end in zip(labels, ends, strict=True)]
        label, text = next((answer for answer in reversed(answers) if answer[1]), answers[-1])
        if label["open"] and not label["close"] and not label["after"]:  # the emphasis runs over the answer too
            text = text.replace(label["open"], "", 1)
        elif text.startswith("**") and text.count("**") == 2 and text.rstrip(".").endswith("**"):
            text = text.replace("**", "")
    return text.strip() or None


def _json_answer(text: str) -> str:
    """The answer field, if the whole text is a JSON object with one."""
    try:
        value = json.loads(text.strip("`").removeprefix("json"))
    except (ValueError, RecursionError):
        return text
    for key in ("final_answer", "answer", "prediction"):
        if isinstance(value, dict) and type(value.get(key)) in (str, int, float):
            return str(value[key])
    return text
