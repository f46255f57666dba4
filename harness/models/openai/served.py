"""What a compatible server says it serves, and which of those fields mean the weights."""

import json
import re
from dataclasses import dataclass

from egoqa.cache.keys import Json
from egoqa.harness.models.hosted import listing
from egoqa.harness.models.hosted.provider import Hosted
from egoqa.harness.models.hosted.secrets import Scrubber, key_from
from egoqa.harness.models.released.v0_1_identities import earlier_identity

OLLAMA, LLAMA_CPP = "ollama", "llamacpp"
ENGINES = (LLAMA_CPP, "vllm", "sglang")  # these load weights themselves, and refuse a prompt that is too long

_WEIGHTS = re.compile(
    r"id|root|parent|owned_by|canonical_slug|hugging_face_id"
    r"|(.*_)?(digest|sha\d*|hash|checksum|revision|version|quantization|checkpoint|weights|path)"
)
_WEIGHTS_IN_META = ("n_params", "n_vocab", "n_embd", "size")  # llama.cpp's other entries there follow its flags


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
