"""Find the answers that a reply gives in so many words, and decide which of them stands.

The patterns apply to the marked text that `mentions.mark` makes.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from egoqa.harness.parsing.english import ASIDE, CORRECTION, HEDGE, NEGATIVE, RETRACTION, SO, SUPPOSING, TURN, any_of
from egoqa.harness.parsing.mentions import MARK, UNCLEAR, letters_named, named
from egoqa.harness.parsing.statements import concluded, stated

_REACH = 240  # characters of context on each side of an answer; the bound keeps the time linear

_ADVERB = any_of(r"\w+(?<!unlike)(?<!hard)ly most very quite almost indeed still therefore thus then now of_course")
_BE = rf"(?:(?:would|should|must|will|has to|seems to|appears to)(?: {_ADVERB})? be|is|seems|remains)"
_BEST = any_of("correct right best final closest nearest likely probable appropriate accurate suitable better")
_ANSWER = any_of("answer option choice letter prediction selection response pick guess match fit solution")
_CHOOSE = any_of(r"choose chose pick select say answer prefer think believe meant? go(?:ing)?_with lean\w*_towards?")
_WRONG = any_of("wrong incorrect a_mistake not_(?:right|correct)")
_LEADS_TO = any_of(r"leaves matches matching (?:correspond\w*|closest|points)_to actually but no_,")
_FILLER = (
    rf"(?: (?:{_ADVERB}|the|an?|option|answer|about|around|to be|without (?:a )?doubt|boxed|[-:,=(\[{{<→\n])){{0,8}}"
)
_OPTION = rf"{_FILLER} (?P<mark>{MARK})"

_LABEL = re.compile(  # "Final Answer:", "Answer:"
    r"(?:(?P<final>\bfinal ?answer)"
    rf"|(?:^|(?<=[^\w ] )|\b(?:my|the|so|revised|{_BEST}) )(?:answer|ans|prediction|(?:最终)?答案)) [-:=→\n]"
)
_DECLARATION = re.compile(  # "the answer is B", "I choose B", "correct option: B"
    rf"(?:(?:(?P<final>final answer)|(?<!to )\banswer|\b(?:my|selected|{_BEST}) {_ANSWER})"
    rf"(?:(?: (?!not\b|because\b)[\w,]+){{0,10}}? {_BE}|(?: {_ANSWER}| to the question)? :)"
    rf"|\b(?:i|we)(?: (?:{_ADVERB}|would|will|am|have to|going to)){{0,4}} {_CHOOSE}(?: it is)?"
    rf"|\b(?:chang|switch)\w* (?:it |that |my answer )?to|\bboxed :|答案[是为]|(?:^|(?<=\. ))answer){_OPTION}"
)
_ENDORSEMENT = re.compile(  # "B is correct", "B is the best match"
    rf"(?P<mark>{MARK}) (?:fits best|the {_BEST} {_ANSWER}(?= \.|$)|(?:{_ADVERB} )?{_BE}(?: (?:{_ADVERB}|the)){{0,4}} "
    rf"(?:(?:my |{_BEST} ){{1,3}}(?:{_ANSWER}|one\b)|answer\b|correct (?:because|since|as)\b"
    rf"|(?:correct|right|mo(?:st|re) (?:likely|plausible|accurate|appropriate))\b(?! [a-z])))"
)
_CLOSING_LETTER = re.compile(  # "so the tool is B.", "which corresponds to option B."
    rf"(?:\b(?=\w)(?:{_BE}|{SO}|{_LEADS_TO})|(?<=[a-z)] )[-:,]){_FILLER} (?P<mark>[%@][A-Z?])(?= [.!\n]|$)"
)
_ITEM = re.compile(
    r"(?:^(?:\W ){0,3}|(?<= [\n.!?;] )(?:[<{] )?)(?P<mark>[%@][A-Z?])(?P<alone>(?: [.)!>}]){0,3}(?= \n|$))?"
)
_AFTER_LABEL = re.compile(_OPTION)
_PLACEHOLDER = re.compile(r"[^\w%@#]*(?:(?:x|letter)\b.*)?|.* :")

_NOT_MEANT = re.compile(  # of an answer that stands between « and »
    rf"\b(?:wrong|incorrect|second|least|unlikely|doubt|not think)(?: \w+){{0,2}} «|{MARK} (?:, )?(?:and|n?or) «"
    r"|\b(?:all|anything|wearer|not|ruled out(?: :)?) «|»(?: [,(])? (?:\?|(?:only )?if\b|at first\b)"
    r"|«.*\b(?:would be|seems) .*»(?: [,;])? (?:but|however|yet|except|had|were)\b"
)
_SUBJECT = r"[%@][A-Z]|\n (?:\w+ )?#[A-Z](?= [-:])|(?:some|one) (?:might|would)|(?:st|nd|rd|th|her) (?:option|choice)"
_VERDICT = re.compile(  # "Option A names a whisk. This is wrong", with no second thoughts in between
    rf"(?<!not )(?:{_SUBJECT})(?s:(?!{_SUBJECT}|{any_of('i my hmm+ better best')}).){{0,{_REACH}}}?"
    rf"(?:[-.:\n]|but|however ,|, so) th(?:is|at)(?= (?:answer )?is {_WRONG})"
)
_DISMISSED = re.compile(rf"(?: [-:.()]){{0,2}} (?:{HEDGE}|(?:{NEGATIVE.pattern})[^\w\n]*(?:\n|$))| \?")
_ENDS_CLAUSE = re.compile(rf"$| [^\w%@#/+*^]| {any_of('because since as given based due here rather instead and_not')}")
_VERB = re.compile(" " + any_of(r"is was has would could should must might can and also \w+(?:s|ly)"))
_ANOTHER = re.compile(  # the next option of "A or C", "A, C" or "A. hook B. grasper"
    rf"(?:(?: [)\].,(;]){{0,4}} (?:and / or|or|/)(?: \S+){{0,3}}?"
    rf"|(?: [)\]])?(?: [,→])?(?: and| &)?(?: the| an?)?) ({MARK})"
)
_NEXT_ITEM = re.compile(r" \n (?:@([A-Z])(?= \n|$)|%([A-Z]) [.)])")
_OBJECTION = re.compile(rf"[^\w ] (?:but|however|hmm+|although|though|or|maybe)\b[^.\n]{{0,{_REACH}}}")
_HARMLESS = re.compile(rf"{NEGATIVE.pattern}|\b(?:visible|seen|present)\b")
_STILL_THINKING = re.compile(any_of("but however hmm+ alternatively maybe or let"))
_NEW_QUESTION = re.compile(r"\n (?:question|q|user|human)(?: \d+)? :")


class Firmness(IntEnum):
    LETTER = 0  # "B" or "B. hook" on a line of its own, or "so it is B"
    DECLARED = 1  # "the answer is B", "I choose B", "B is correct", a box
    LABELLED = 2  # "Answer: B"
    FINAL = 3  # "Final Answer: B", an answer tag, a JSON field


class GivenAnswer(NamedTuple):
    end: int
    firmness: Firmness
    option: str


def read(text: str, *, cut_off: bool) -> str | None:
    """The option of the answer that stands. UNCLEAR if the reply answers but none stands, None if it never answers."""
    answers = sorted([*_labelled(text), *_declared(text, cut_off), *_lone_letters(text, cut_off)])
    if not answers:
        return None
    if invented := _NEW_QUESTION.search(text, answers[0].end):  # the model goes on to quiz itself
        text = text[: invented.start()]
        answers = [answer for answer in answers if answer.end <= invented.start()]
    if re.search(f"is {_WRONG}", text):
        chosen = {answer.option for answer in answers}
        # A verdict on another option is no retraction. The new word is as long as the old, so that positions stay.
        text = _VERDICT.sub(lambda match: match[0] if named(match[0]) & chosen else match[0][:-4] + "such", text)
    corrected_at = max((match.start() for match in CORRECTION.finditer(text, 0, answers[-1].end)), default=0)
    answers = [answer for answer in answers if answer.end > corrected_at]
    firmest = max(answer.firmness for answer in answers)
    *earlier, last = (answer for answer in answers if answer.firmness == firmest)
    if rivals := [answer for answer in earlier if answer.option != last.option]:
        between = text[rivals[-1].end : last.end]  # it must give a sign that the last answer replaces its rival
        if not (TURN.search(between) or (firmest >= Firmness.LABELLED and between.count("\n") > 1)):
            return UNCLEAR
    later = [answer for answer in answers if answer.end > last.end and answer.option != last.option]
    return UNCLEAR if _is_in_doubt(last, text[last.end :], later, cut_off) else last.option


def _is_in_doubt(answer: GivenAnswer, rest: str, later: list[GivenAnswer], cut_off: bool) -> bool:
    """Whether the rest of the reply, with its less firm answers, takes the answer back or was about to."""
    if cut_off and (CORRECTION.search(rest) or re.fullmatch(r"(?: [,(])? (?:or|and|/)", rest)):
        return True
    if retraction := RETRACTION.search(rest) or re.search(rf"[%@][{answer.option}] is {_WRONG}", rest):
        return named(rest[retraction.end() :]) != {answer.option}
    if (correction := CORRECTION.search(rest)) and named(rest[correction.end() :]) - {answer.option}:
        return True
    if answer.firmness == Firmness.FINAL:
        return False
    if later and (later[-1].firmness > Firmness.LETTER or TURN.search(rest)):
        return True
    if answer.firmness < Firmness.LABELLED and concluded(rest) not in (None, answer.option):
        return True
    objections = [ASIDE.split(clause)[0] for clause in _OBJECTION.findall(rest) if not _HARMLESS.search(clause)]
    return bool(letters_named(" ".join(objections)) - {answer.option} or (cut_off and _STILL_THINKING.search(rest)))


def _labelled(text: str) -> Iterator[GivenAnswer]:
    """What follows "Answer:" or "Final Answer:", whether or not it is an option."""
    for label in _LABEL.finditer(text):
        if SUPPOSING.search(TURN.split(_sentence_before(text, label.start()))[-1][-30:]):
            continue
        direct = _AFTER_LABEL.match(text, label.end())
        if direct and _is_whole(text, direct):
            yield _answer(text, direct, Firmness.FINAL if label["final"] else Firmness.LABELLED)
            continue
        start = label.end() + (2 if text.startswith(" \n", label.end()) else 0)
        sentence = _rest_of_sentence(text, start)
        if option := stated(sentence.strip()):
            yield GivenAnswer(start + len(sentence), Firmness.FINAL if label["final"] else Firmness.DECLARED, option)
        elif not _PLACEHOLDER.fullmatch(sentence):  # "Answer: a stapler". It may also be a heading over the reasoning.
            yield GivenAnswer(label.end(), Firmness.DECLARED if label["final"] else Firmness.LETTER, UNCLEAR)


def _declared(text: str, cut_off: bool) -> Iterator[GivenAnswer]:
    for match in _DECLARATION.finditer(text):
        # "I choose option B" is complete whatever follows, but "I think option B" may go on with "is wrong".
        complete = "@" in match["mark"] and not re.search("think|believe|say|(?<!is ):", match[0])
        if (complete or _is_whole(text, match)) and _is_meant(text, match):
            yield _answer(text, match, Firmness.FINAL if match["final"] else Firmness.DECLARED)
    for match in _ENDORSEMENT.finditer(text):
        # Of an option's text, "fits best" is a plain statement, which later sentences may overturn.
        if ("#" not in match["mark"] or re.search("answer|correct", match[0])) and _is_meant(text, match):
            yield _answer(text, match, Firmness.DECLARED)
    for match in () if cut_off else _CLOSING_LETTER.finditer(text):
        if (len(text) - match.end() < 3 or TURN.search(_sentence_before(text, match.end()))) and _is_meant(text, match):
            yield _answer(text, match, Firmness.LETTER)


def _lone_letters(text: str, cut_off: bool) -> Iterator[GivenAnswer]:
    """A letter that opens or closes the reply or has a line to itself, unless it is an item in a list of options."""
    items = [(item, (item["mark"][0], item["alone"] is None)) for item in _ITEM.finditer(text) if _is_whole(text, item)]
    alike: dict[object, set[str]] = defaultdict(set)  # the items of a list all have one form
    for item, form in items:
        alike[form] |= letters_named(item["mark"])
    listed = re.findall(r"(?:^|\n )[%@]([A-Z])", text)
    ends_a_list, last_line = len(listed) > 1 and ord(listed[-1]) == ord(listed[-2]) + 1, text.rfind("\n") + 2
    for item, form in items:
        start, mark, alone = item.start(), item["mark"], item["alone"] is not None
        if cut_off:  # "A. hook: seen at" may have been the start of a list
            only_letter = mark != "%A" and ((alone and "%" in mark) or text.startswith(" .", item.end()))
            prominent = start == 0 and (only_letter or text.startswith(" \n", item.end()))
        else:
            prominent = start == 0 or text.endswith(": \n ", 0, start) or (start == last_line and not ends_a_list)
            prominent |= alone and (text.endswith("\n ", 0, start) if "@" in mark else item.end() == len(text))
        answer = _answer(text, item, Firmness.LETTER)
        if prominent and len(alike[form]) <= 1 and answer.option == mark[1:] and not _DISMISSED.match(text, item.end()):
            yield answer


def _is_meant(text: str, match: re.Match[str]) -> bool:
    """False for "if it were the left hand, the answer would be B" and "a common wrong answer is B"."""
    before, after = TURN.split(_sentence_before(text, match.start()))[-1], _rest_of_sentence(text, match.end())[:20]
    hedged = re.search(HEDGE, before[-20:] + match[0] + after)
    return not (hedged or SUPPOSING.search(before) or _NOT_MEANT.search(f"{before}«{match[0]}»{after}"))


def _is_whole(text: str, match: re.Match[str]) -> bool:
    """False if the option only begins a longer phrase, as in "Answer: the cat is at the door"."""
    end = match.end("mark")
    if _ENDS_CLAUSE.match(text, end) or _ANOTHER.match(text, end):
        return True
    return "#" not in match["mark"] and not _VERB.match(text, end)


def _answer(text: str, match: re.Match[str], firmness: Firmness) -> GivenAnswer:
    """The answer is UNCLEAR if another option is offered with it: "A or C", "A for one hand and C for the other"."""
    option, end = match["mark"][1:], match.end("mark")
    clause = ASIDE.split(_rest_of_sentence(text, end), maxsplit=1)[0].partition(";")[0]
    offered = set() if _HARMLESS.search(clause) else letters_named(clause)
    if another := _ANOTHER.match(text, end):
        has_a_verb = _VERB.match(text, another.end()) and not text.startswith(" and ", another.end())
        if not ("," in another[0] and has_a_verb):  # "B, and A is wrong" offers only B
            offered.add(another[1][1:])
    if next_item := _NEXT_ITEM.match(text, end):
        offered.add(next_item[1] or next_item[2])
    return GivenAnswer(end, firmness, UNCLEAR if offered - {option} else option)


def _sentence_before(text: str, position: int) -> str:
    return re.split(r" [.!?\n] ", text[max(0, position - _REACH) : position])[-1]


def _rest_of_sentence(text: str, position: int) -> str:
    return re.split(r" [.!\n]", text[position : position + _REACH], maxsplit=1)[0]
