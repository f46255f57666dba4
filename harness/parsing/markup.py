"""Take off what a reply is wrapped in: thinking, tags, JSON, LaTeX and Markdown."""

import re
import unicodedata

_THINKING = re.compile(
    r"[<◁\[](/?)(?:think|thinking|thought|reasoning|scratchpad|analysis)[>▷\]]"
    r"|<\|begin_of_thought\|>|<\|channel>thought|(<\|end_of_thought\|>|<channel\|>)",
    re.I,
)
_ANSWER_KEY = r"(?:final|correct|predicted|selected|best|chosen)?[ _]?(?:answer|prediction|pred|choice|option|letter)"
_FIELD = re.compile(
    rf"""(?:["']|[{{,]\s{{0,20}})({_ANSWER_KEY}(?:[ _](?:letter|option|choice|text))?)["']?\s{{0,20}}:\s{{0,20}}"""
    r"""(?:"([^"\n]{0,400})("?)|'([^'\n]{0,400})('?)|\[([^\]]{0,400})(\]?)|([^\s,{}][^,{}\n]{0,400})([,}\n]?))""",
    re.I,
)
_OBJECT = re.compile(r"""\{\s{0,20}["']?[\w ]{1,40}["']?\s?:|^\s{0,20}["']\w{1,40}["']\s?:""")
_TAGGED = re.compile(
    r"[<\[]((?:final[ _]?)?(?:answer|choice|option)|final)[>\]]((?:[^<\[]|\[(?!/)){0,2000}+)([<\[]/\1[>\]])?", re.I
)
_STYLED = re.compile(r"\\(?:text|math)(?:bf|rm|it|tt|sf)?\s?\{([^{}]{0,400})\}")
_BOXED = re.compile(r"\\?(?:boxed|fbox)\s?\{+([^{}]{0,400})\}+|<\|begin_of_box\|>([^<]{0,400})<\|end_of_box\|>")
_DOUBLED = re.compile(r'(?:^|(?<=[.!?:]))[ *"]{0,4}[\[<{(]{2} ?([A-Z(][^][<>{}\n]{0,200}?)[]>})]{2}[ *".]*+$', re.M)
_CONCLUSION = re.compile(r"[<\[](?:conclusion|result|verdict)[>\]]\s*", re.I)
_ARROW = re.compile(r"(?<!-)-{1,3}>|=>|[⇒⟶➔➜➡]|\\(?:[rR]ightarrow|to)\b")
_BREAK = re.compile(r"</?(?:br|p|li|div)\s?/?>|(?<=[.!?]) (?=[<\[])|\\n(?![a-z])|\r\n?")
_TAG = re.compile(r"</?[A-Za-z|][\w|]{1,30}>|</?[biu]>(?!\s*$)|</[bius]>|```[a-z]{0,12}(?=\n)")
_STRUCK = re.compile(r"~~[^~\n]{1,200}~~")
_BULLET = re.compile(r"^[ \t]{0,20}(?:[-+•>]|\d{1,2}[.)](?= \S))[ \t]", re.M)
_DECORATION = re.compile(r"""[*`$#"“”«»「」\\\u200b-\u200f\ufeff\ufe0f]|(?<!\w)'|'(?!\w)""")
_PUNCTUATION = str.maketrans("’‘–‑−。、【】⟦⟧《》_", "''---.,[][][] ")


def without_thinking(reply: str) -> str:
    """The reply outside its think blocks. Thinking that never ends takes the rest with it."""
    kept: list[str] = []
    start, thinking = 0, False
    for tag in _THINKING.finditer(reply):
        if tag[1] or tag[2]:
            if not thinking:  # the chat template opened the block, so everything up to here was thought
                kept.clear()
            start, thinking = tag.end(), False
        elif not thinking:
            kept.append(reply[start : tag.start()])
            thinking = True
    return "\n".join(kept if thinking else [*kept, reply[start:]]).lstrip()


def as_prose(text: str) -> str:
    """Plain sentences, in which a JSON field or an answer tag reads `Final answer: ...`, and a box `boxed: ...`."""
    text = unicodedata.normalize("NFKC", text).replace("“", '"').replace("”", '"')
    text = _STYLED.sub(r" \1 ", _STYLED.sub(r" \1 ", text))
    if _OBJECT.search(text):
        text = _fields(text)
    text = _TAGGED.sub(lambda tag: f"\nFinal answer: {tag[2].strip()}" + ("\n" if tag[3] else ""), text)
    text = _BOXED.sub(lambda box: f" boxed: {box[1] or box[2] or ''} ;", text)
    text = _CONCLUSION.sub("\nTherefore, ", _DOUBLED.sub(r" boxed: \1 ;", text))  # [[B]] as a line's last sentence
    text = _TAG.sub(" ", _BREAK.sub("\n", _STRUCK.sub(" ", text)))
    return _BULLET.sub("", undecorated(text))


def undecorated(text: str) -> str:
    """Without emphasis and quotation marks, and with one spelling for each dash and arrow."""
    text = _ARROW.sub("→", unicodedata.normalize("NFKC", text)).replace("—", " - ").translate(_PUNCTUATION)
    return _DECORATION.sub("", re.sub(r"\\[()\[\], ]", " ", text))


def _fields(text: str) -> str:
    """Keep only an object's answer fields, and what follows the object: its reasons name other options."""
    lines, end = [], 0
    fields = list(_FIELD.finditer(text))
    # Beside real JSON keys, one in single quotes is part of a string.
    for field in [field for field in fields if text[field.end(1)] == '"'] or fields:
        value, closed = (group for group in field.groups()[1:] if group is not None)
        lines.append(f"Final answer: {value}" + ("\n" if closed else ""))
        end = field.end()
    if not lines:
        return text
    return "".join(lines) + (text.rpartition("}")[2] if "}" in text[end - 1 :] else "")
