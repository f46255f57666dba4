"""Read a reply that gives no explicit answer, from the plain statement with which it concludes or opens.

The patterns apply to the marked text that `mentions.mark` makes.
"""

import re
from itertools import dropwhile

from egoqa.harness.parsing.english import ASIDE, CORRECTION, NEGATIVE, RETRACTION, SO, SUPPOSING, any_of, matcher
from egoqa.harness.parsing.mentions import MARK, letters_named, named

_SENTENCE = re.compile(r"\S.*?(?: [.!?](?= |$)|$)", re.MULTILINE)
_RANKING = matcher(r"""
    most best better closest closer correct corresponds? corresponding matches
    more_(?:likely|similar|accurate\w*|closely|consistent|appropriate|suitable|plausible|in_common)
""")
_CONCLUDES = re.compile(
    rf"(?:^|(?<=[,;] ))(?:{SO}|in total\b)|^(?:given|considering|based on)\b(?=.*{_RANKING.pattern})"
)
_OPENING_CLAUSE = re.compile(
    rf"^(?:{SO} (?:, )?)?(?:(?:although|while|since|because|rather than|between|of the)\b[^,]*|based on[^,%@#]*), "
)
_INSERTION = re.compile(r"^ , (?:while|although|though)[^,]* ,")
_BY_LETTER = re.compile(r"\b(?:is|shows?|depicts) @. [.,]")
_ADDITION = matcher("and with which")
_LISTED_BEFORE = re.compile(r"(?:\band|/) (?:an? |the )?$")
_LISTED_AFTER = re.compile(r"(?: \w+)? (?:(?:and|plus) an?|, \d+|and .*\d+|and one)\b| /")  # "two graspers and a hook"
_LEADS_TO_LETTER = re.compile(rf"(?:^|\b(?:is|be|likely|probably|definitely|suggests?|matches) |{SO} (?:, )?|: )$")
# The sentence asks, plans or wavers.
_UNDECIDED = matcher(r"""
    or either both may might could maybe perhaps possib\w+ plausible equally but however though although
    also too let need to_determine question options at_least at_most resembl\w+ somewhere opposite away_from
""")
_OTHER_TIME = re.compile(
    r"^in (?:the \w+ )?(?:frame|image)|\b(?:after(?! \w+ing)|before|until|finished|current(?:ly)?)\b"
)
_OBSERVATION = matcher("visible seen see present appears?(?!_to) shows? shown depicts? contains? in_view")
_SECOND_GUESS = matcher("or maybe perhaps alternatively")
_CONTRAST = matcher(r"on_the_other_hand (?:in|by)_contrast while whereas unlike would it_is_not differ\w*")
_ABSTAINS = matcher(r"""
    (?:none|neither)_of(?!_the_other) no_(?:correct_|valid_)?(?:option|answer|choice)
    not_(?:among|listed|sure|enough)
    (?:not|impossible|hard|difficult)_(?:\w+_){0,3}(?:determined?|tell|say|answer|decide|choose|provide|help)
    i_can_not unable sorry apologi[sz]e decline unclear insufficient
""")
_UNFINISHED = re.compile(any_of("the an? is are be of to and or but that which with because in at so") + r"$|[,:(]$")


def read(text: str) -> str | None:
    """The option that the reply opens or concludes with. If it does both, they must agree."""
    if _UNFINISHED.search(text[-20:]):
        return None
    sentences = _SENTENCE.findall(text)
    conclusion = concluded(text)
    if conclusion is None:
        naming = list(dropwhile(lambda sentence: not named(sentence), sentences))
        return _upheld(naming if naming and _BY_LETTER.search(naming[0]) else sentences)
    opening = None if _OBSERVATION.search(sentences[0]) else stated(sentences[0])
    return conclusion if opening in (None, conclusion) else None


def concluded(text: str) -> str | None:
    """The option that the last paragraph concludes with, after a word such as "therefore"."""
    sentences = _SENTENCE.findall(text.rpartition("\n")[2])
    for index in reversed(range(len(sentences))):
        if word := _CONCLUDES.search(sentences[index]):
            clause = sentences[index][word.start() :]
            return None if SUPPOSING.search(sentences[index]) else _upheld([clause, *sentences[index + 1 :]])
    return None


def stated(sentence: str) -> str | None:
    """The one option that the sentence's main clause asserts, with no denial, doubt or condition."""
    sentence = _OPENING_CLAUSE.sub("", sentence)
    first = re.search(MARK, sentence)
    if first is None or SUPPOSING.search(sentence) or sentence.endswith(" ?"):
        return None
    option, before = first[0][1:], sentence[: first.start()]
    after = ASIDE.split(_INSERTION.sub("", sentence[first.end() :]), maxsplit=1)[0]
    if named(after) - {option}:
        return None
    denied = NEGATIVE.search(before) or NEGATIVE.search(_ADDITION.split(after, maxsplit=1)[0])
    beside_the_point = ASIDE.search(before) or _OTHER_TIME.search(before)
    one_of_several = _LISTED_BEFORE.search(before[-9:]) or _LISTED_AFTER.match(after)
    stray_letter = first[0][0] == "%" and not _LEADS_TO_LETTER.search(before[-30:])
    # "A is red, while B is blue" compares two options and chooses neither.
    compares = named(re.split(r"\b(?:while|whereas)\b|$", sentence, maxsplit=1)[1]) - {option}
    undecided = _UNDECIDED.search(before + after) or (compares and not _RANKING.search(before + after))
    return None if denied or beside_the_point or one_of_several or stray_letter or undecided else option


def _upheld(sentences: list[str]) -> str | None:
    """The option that the first sentence states, if no later one may choose another."""
    option = stated(sentences[0]) if sentences else None
    if option is None or _ABSTAINS.search(sentences[0]) or RETRACTION.search(sentences[0]):
        return None
    first, *rest = sentences
    # "B fits best" chooses. "The hook is on the left" may only describe, so it needs more of the other sentences.
    by_letter = _BY_LETTER.search(first) and letters_named(" ".join(rest)) <= {option}
    chooses = bool(by_letter or _RANKING.search(first) or re.match(f"{MARK} [,.]", first))
    if not chooses and _OBSERVATION.search(first) and (rest or _CONCLUDES.match(first)):
        return None
    contrasted = any(named(sentence) - {option} and _CONTRAST.search(sentence) for sentence in rest)
    if not chooses and rest and not contrasted and re.match(r"(?:the|an?|at) #", first):
        return None  # a description that happens to begin with an option: "A grasper holds the tissue. Smoke rises."
    return None if any(_competes(sentence, option, chooses) for sentence in rest) else option


def _competes(sentence: str, option: str, chosen: bool) -> bool:
    """Whether the sentence may take back the option, or choose another."""
    if CORRECTION.search(sentence) or (not chosen and _ABSTAINS.search(sentence)):
        return True
    if stated(sentence) == option:
        return False
    main = ASIDE.split(_OPENING_CLAUSE.sub("", sentence), maxsplit=1)[0]
    others = named(main) - {option}
    if _CONCLUDES.match(sentence):  # a conclusion in the reply's own words may mean another option
        return bool(others) or not chosen
    if not others:
        return False
    if _SECOND_GUESS.match(sentence) or (_RANKING.search(main) and not NEGATIVE.search(main)):
        return True
    # Denying one option does not set it aside: "The hook never appears" answers the question which tool is missing.
    return not (chosen or _CONTRAST.search(sentence) or (len(others) > 1 and NEGATIVE.search(sentence)))
