"""Which weights a compatible server holds: what it says that it serves, and what it answers to a few fixed prompts.

Both are asked before every cached run too, so this does without the SDK.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Response, Usage
from egoqa.harness.models.hosted import listing
from egoqa.harness.models.hosted.provider import Hosted
from egoqa.harness.models.hosted.secrets import Scrubber, key_from
from egoqa.harness.models.released import earlier_identity
from egoqa.harness.runs.record import Imprint

OLLAMA, LLAMA_CPP = "ollama", "llamacpp"
ENGINES = (LLAMA_CPP, "vllm", "sglang")  # these load weights themselves, and refuse a prompt that is too long

_WEIGHTS = re.compile(
    r"id|root|parent|owned_by|canonical_slug|hugging_face_id"
    r"|(.*_)?(digest|sha\d*|hash|checksum|revision|version|quantization|checkpoint|weights|path)"
)
_WEIGHTS_IN_META = ("n_params", "n_vocab", "n_embd", "size")  # llama.cpp's other entries there follow its flags

# Caches and runs keep what the prompts gave, so neither they nor their picture may ever change.
_TEXT_PROMPT = "Name something that a person might be holding in a kitchen."
_PICTURE_PROMPTS = ("Describe this picture.", "What could this be used for?", "Which colour stands out?")
_TOP_TOKENS = 5  # the most that every service with log-probabilities gives
_TEXT_TOKENS = 24
# Sixteen coloured squares, 224 pixels a side.
_PICTURE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAOAAAADgCAIAAACVT/22AAAC8UlEQVR4nO3UIU4XcBzGYf+OyvQAjCTBKtHNQvESVK7g"
    "5mgYHUdgYwQIRjcLNufokIjOKGeAG7Bf+37cnucEb/js3Xy4vXzxP7g4v5qesGT/x7vpCUv+XO9OT1jycnoAPEegpAmUNIGSJlDSBEqaQEkTKGkCJU"
    "2gpAmUNIGSJlDSBEqaQEkTKGkCJU2gpAmUNIGSJlDSBEqaQEkTKGkCJU2gpAmUNIGSJlDSBEqaQEkTKGkCJU2gpAmUNIGSJlDSBEqaQEkTKGkCJU2g"
    "pAmUNIGSJlDSBEqaQEkTKGkCJU2gpAmUNIGSJlDSBEqaQEnb2js5mt6w5NvZ9+kJS96/upuesOTvx6/TE5Z4UNIESppASRMoaQIlTaCkCZQ0gZImUN"
    "IESppASRMoaQIlTaCkCZQ0gZImUNIESppASRMoaQIlTaCkCZQ0gZImUNIESppASRMoaQIlTaCkCZQ0gZImUNIESppASRMoaQIlTaCkCZQ0gZImUNIE"
    "SppASRMoaQIlTaCkCZQ0gZImUNIESppASRMoaQIlTaCkCZS0zfH9p+kNSz5vLqcnLLl++zA9Ycmbw9PpCUs8KGkCJU2gpAmUNIGSJlDSBEqaQEkTKG"
    "kCJU2gpAmUNIGSJlDSBEqaQEkTKGkCJU2gpAmUNIGSJlDSBEqaQEkTKGkCJU2gpAmUNIGSJlDSBEqaQEkTKGkCJU2gpAmUNIGSJlDSBEqaQEkTKGkC"
    "JU2gpAmUNIGSJlDSBEqaQEkTKGkCJU2gpAmUNIGSJlDSBEra5vfpzfSGJT93/k1PWHLwuD09YcmX17+mJyzxoKQJlDSBkiZQ0gRKmkBJEyhpAiVNoK"
    "QJlDSBkiZQ0gRKmkBJEyhpAiVNoKQJlDSBkiZQ0gRKmkBJEyhpAiVNoKQJlDSBkiZQ0gRKmkBJEyhpAiVNoKQJlDSBkiZQ0gRKmkBJEyhpAiVNoKQJ"
    "lDSBkiZQ0gRKmkBJEyhpAiVNoKQJlDSBkiZQ0gRKmkBJEyhpT914GnaD2cSxAAAAAElFTkSuQmCC"
)


@dataclass(frozen=True)
class Served:
    entry: Json  # the model's, in /models
    kind: str  # of server, as far as it tells
    file: str | None  # llama.cpp's model, whatever its --alias

    def identity(self, plain: Json, earlier: list[Json]) -> Json:
        """The earlier identity of these same weights if there is one, so that their cached replies are found."""
        name = plain["name"]
        serves = _weights(self.entry | ({"id": self.file} if self.file else {}), name)
        if found := earlier_identity(plain, self.entry, serves, earlier, lambda entry: _weights(entry, name)):
            return found
        return plain | {"serves": serves} if serves else plain


def read(provider: Hosted) -> Served:
    """Raises NoListing."""
    rows, root = provider.listed_models(), provider.endpoint.address.removesuffix("/v1")
    # A server with one model, such as llama.cpp, answers with it whatever name it is asked for.
    entry = listing.entry_named(rows, provider.spec.name) or (rows[0] if len(rows) == 1 else {})
    scrubber = Scrubber((key_from(*provider.key_names()), *provider.endpoint.secrets))
    entry = json.loads(scrubber.reply(json.dumps({name: value for name, value in entry.items() if value is not None})))
    kind, file = str(entry.get("owned_by", "")), None
    if kind == "library" or provider.spec.provider == OLLAMA or provider.endpoint.address.endswith(":11434/v1"):
        kind = OLLAMA
    elif kind == LLAMA_CPP and isinstance(about := listing.parsed(_page(provider, f"{root}/props")), dict):
        path = about.get("model_path")
        file = path if path and path != "none" else None
    return Served(entry, kind, file)


def _weights(entry: Json, name: str) -> Json:
    found = {field: value for field, value in entry.items() if _WEIGHTS.fullmatch(field)}
    if isinstance(meta := entry.get("meta"), dict):
        found["meta"] = {field: meta[field] for field in _WEIGHTS_IN_META if field in meta}
    return {} if found == {"id": name} else found


def _page(provider: Hosted, url: str) -> bytes:
    """A proxy may let only /v1 through."""
    try:
        return provider.fetch(url)
    except listing.NoListing as fault:
        if fault.status in (401, 403):
            return b""
        raise


def imprint(provider: Hosted, quick: bool, billed: Callable[[Response], None]) -> Imprint:
    """Each prompt is asked alone, as others in its batch would change the rounding. `quick` asks only the first."""
    picture = {"type": "image_url", "image_url": {"url": _PICTURE}}
    contents: list[Any] = [_TEXT_PROMPT]
    contents += [] if quick else [[picture, {"type": "text", "text": text}] for text in _PICTURE_PROMPTS]
    found: Imprint = [{} for _ in contents]
    for number, content in enumerate(contents):
        body = {"model": provider.spec.name, "messages": [{"role": "user", "content": content}], "temperature": 0}
        try:
            likely = _ask(provider, body | {"max_tokens": 1, "logprobs": True, "top_logprobs": _TOP_TOKENS}, billed)
            found[number] = _tokens(likely) or _text(_ask(provider, body | {"max_tokens": _TEXT_TOKENS}, billed))
        except listing.NoListing as fault:
            if not fault.status:
                break  # no reply at all, which would take as long for each of the others
    return found


def _ask(provider: Hosted, body: Json, billed: Callable[[Response], None]) -> Any:
    """The reply's first choice, or None if the server refuses the request."""
    match reply := listing.parsed(provider.fetch(f"{provider.endpoint.address}/chat/completions", body)):
        case {"usage": {"prompt_tokens": int(prompt), "completion_tokens": int(completion)}}:
            billed(Response("", Usage(prompt, output=completion)))
    match reply:
        case {"choices": [choice, *_]}:
            return choice
    return None


def _tokens(choice: Any) -> dict[str, float]:
    match choice:
        case {"logprobs": {"content": [{"top_logprobs": list(top)}, *_]}}:
            rows = [row for row in top if isinstance(row, dict) and isinstance(row.get("logprob"), int | float)]
            return {str(row.get("token")): round(row["logprob"], 4) for row in reversed(rows)}
    return {}


def _text(choice: Any) -> dict[str, float]:
    """For a server without log-probabilities: the reply's start, as if it were one certain token."""
    match choice:
        case {"message": dict(message)}:
            texts = [message.get(name) for name in ("reasoning_content", "reasoning", "content")]
            return {text: 0.0} if (text := "".join(one for one in texts if isinstance(one, str))) else {}
    return {}
