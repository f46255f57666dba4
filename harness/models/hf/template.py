"""From a conversation to the prompt's text, in which only the chat template can write a control token."""

import re
from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.models.hf.chat_form import closing_mark, examine
from egoqa.harness.models.hf.families import Architecture
from egoqa.harness.models.hf.frames import Shot, Turn

_SURROGATE = re.compile("[\ud800-\udfff]")


class Template:
    """Renders every text and frame of a conversation in order, or raises.

    Text that spells a control token gets `breaker` after its first character. The breaker is a special token that
    prompts have no other use for. The tokenizer splits there, so the pieces are encoded as ordinary text, and the
    caller then takes the breaker out. This works through any processor.
    """

    def __init__(self, processor: Any, architecture: Architecture) -> None:
        self._processor, self._template = processor, architecture.template
        tokenizer = processor.tokenizer
        self._source = source = str(self._template or processor.chat_template or "")
        if not source:
            raise EgoqaError("this checkpoint has no chat template; use its instruction-tuned version")
        added = tokenizer.added_tokens_decoder.values()
        special = [token.content for token in added if token.special]
        written = [token.content for token in added if token.content.strip() and token.content in source]
        controls = {text for text in (*special, *written, *processor.all_special_multimodal_tokens) if len(text) > 1}
        self._control = re.compile(f"(?={'|'.join(map(re.escape, controls))}).", re.DOTALL)
        taken = {tokenizer.bos_token, tokenizer.eos_token, *written, *filter(_is_text, vars(processor).values())}
        spare = [text for text in (tokenizer.pad_token, *special[::-1]) if text in special and text not in taken]
        if not spare:
            raise EgoqaError("this checkpoint's tokenizer has no padding token or other spare special token")
        self._breaker: str = spare[0]
        self.breaker: int = tokenizer.convert_tokens_to_ids(self._breaker)
        self.form = examine(self._applied, architecture.always_thinks)
        self._has_system = self._carries_system()

    def render(self, turns: Sequence[Turn], thinking: bool = False) -> str:
        """Unless the assistant has the last turn, the text ends where its reply begins."""
        if not self._has_system and len(turns) > 1 and turns[0].role == "system":
            system = [f"{item}\n\n" if isinstance(item, str) else item for item in turns[0].content]
            turns = [Turn(turns[1].role, [*system, *turns[1].content]), *turns[2:]]
        text = self._rendered(turns, thinking)
        if not thinking and (closing := closing_mark(text)):
            return f"{text}\n{closing}\n\n"  # as the templates with a switch write an empty reasoning
        return text

    def broken(self, turns: Sequence[Turn], breaker: str) -> list[Turn]:
        """With `breaker` after the first character of each control token that a text spells."""

        def safe(text: str) -> str:
            text = _SURROGATE.sub("\ufffd", text)  # JSON can hold half a pair, and a tokenizer cannot
            return self._control.sub(lambda first: first[0] + breaker, text)

        return [Turn(role, [safe(i) if isinstance(i, str) else i for i in content]) for role, content in turns]

    def placeholder(self, shot: Shot) -> str:
        """The token that the processor replaces with this shot's own."""
        return str(self._processor.image_token if shot.times is None else self._processor.video_token)

    def _rendered(self, turns: Sequence[Turn], thinking: bool) -> str:
        safe = self.broken(turns, self._breaker)
        messages = [{"role": turn.role, "content": self._content(turn)} for turn in safe]
        text = self._applied(messages, {"enable_thinking": thinking} if self.form.has_switch else {})
        at = 0
        for role, content in safe:
            for item in content:
                wanted = item.strip() if isinstance(item, str) else self.placeholder(item)
                if (at := text.find(wanted, at)) < 0:
                    lost = "text" if isinstance(item, str) else "frames"
                    raise EgoqaError(f"the model's chat template drops or moves {lost} of a {role} message")
                at += len(wanted)
        return text

    def _content(self, turn: Turn) -> str | list[Json]:
        if turn.role in self.form.text_roles:
            return self._joined(turn)
        if self.form.moves_frames and any(isinstance(item, str) for item in turn.content[:-1]):
            return [{"type": "text", "text": self._joined(turn)}]
        return [_part(item) for item in turn.content]

    def _joined(self, turn: Turn) -> str:
        return "".join(item if isinstance(item, str) else self.placeholder(item) for item in turn.content)

    def _applied(self, messages: list[Json], variables: Json) -> str:
        asking = messages[-1]["role"] != "assistant"
        variables = {name: value for name, value in variables.items() if name in self._source}  # others draw a warning
        try:
            text: str = self._processor.apply_chat_template(
                messages, chat_template=self._template, add_generation_prompt=asking, tokenize=False, **variables
            )
        except (TemplateError, TypeError) as error:
            raise EgoqaError(f"the model's chat template refuses this conversation: {error}") from None
        return text

    def _carries_system(self) -> bool:
        try:
            self._rendered([Turn("system", ["A probe of the system role."]), Turn("user", ["A question."])], False)
        except EgoqaError:
            return False
        return True


def _part(item: str | Shot) -> Json:
    if isinstance(item, str):
        return {"type": "text", "text": item}
    return {"type": "image" if item.times is None else "video"}


def _is_text(value: object) -> bool:
    return isinstance(value, str)
