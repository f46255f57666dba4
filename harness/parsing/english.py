"""Classes of words that several rules need, as patterns over lower-case tokens with one space between them."""

import re


def any_of(words: str) -> str:
    """A pattern for one of these whole words. An underscore is a space within a phrase."""
    return r"(?<!\w)(?:" + "|".join(words.split()).replace("_", " ") + r")(?!\w)"


def matcher(words: str) -> re.Pattern[str]:
    return re.compile(any_of(words))


SO = any_of("so(?!_(?:is|are|does|far)) therefore thus hence overall consequently in_(?:conclusion|summary|short)")
TURN = re.compile(f"{any_of('but however though yet hmm+ instead alternatively')}|{SO}")
# From one of these words on, a sentence gives reasons or comparisons, which may name other options.
ASIDE = matcher("because since as(?!_well) while whereas than compared unlike instead_of (?:,|and)_not")
_SURELY = "on|like|probab|clear|definite|certain|sure|obvious|undoubted|f?actual|real|absolute|complete|exact|ful"
_RIGHT = "(?:correct|right|true|accurate)"
# Any other adverb weakens a verdict: "partly correct", "technically the right answer".
HEDGE = any_of(rf"""
    (?:(?<!most_)(?!(?:{_SURELY})ly)\w+ly|is_only|almost|somewhat|half|close_to|(?:kind|sort)_of)_(?:the_|._)?{_RIGHT}
    {_RIGHT}_(?:only|in_(?:part|theory|a_sense)|to_(?:some|an?)|(?:,_)?but)
    would_(?:be|have_been)_{_RIGHT}_(?!as|because)\w+
""")
NEGATIVE = re.compile(
    f"{HEDGE}|"
    + any_of(r"""
        not no never nothing none neither nor without except anything_but lacks? lacking absent wrong incorrect false
        hardly poor unlikely impossible less least doubt rul(?:es?|ed|ing)_out eliminat\w+ exclud\w+
        fails? distractors? unsuitable unrelated partly partially partial_match
    """)
)
SUPPOSING = matcher(r"""
    if(?!_i_(?:had|have|must)|_(?:you|we)_look) unless whether suppose otherwise for_example such_as e\.g\.
    at_first initially originally (?:i|you)_(?:first|thought|said|was_going)
    (?:some|one|you|people)_(?:might|may|could) one_(?:option|candidate)
    (?:first|initial|previous|earlier|original)_(?:thought|guess|instinct|answer|choice)
""")
# A retraction takes back what was said. A correction may also just add to it.
RETRACTION = matcher("""
    (?<![a-z]_)(?:wait|hold_on) (?:but|no|oh)_wait actually_,_(?:no|i_am_not) scratch_that my_mistake reconsider
    i_(?:was_wrong|take_that_back|misread|miscounted|made_an?_(?:mistake|error))
    (?:that|this|my)(?:_answer)?_(?:is|was|can|seems)_(?:wrong|incorrect|a_mistake|not_(?:be_)?(?:right|correct|it))
""")
CORRECTION = re.compile(
    f"{RETRACTION.pattern}|"
    + any_of("""
        (?<![a-z]_)(?:actually|oops|sorry|apologies|correction|edit_:|no_[-,.!]) but_actually i_meant? correct_myself
        revised on_reflection (?:on|upon|after)_(?:a_)?(?:closer|second) looking_again
    """)
)
