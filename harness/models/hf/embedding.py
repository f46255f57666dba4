"""`embed/NAME`: vectors for texts and frames, from a model such as SigLIP or CLIP that puts both in one space."""

from egoqa.cache.keys import Json
from egoqa.cache.store import Store
from egoqa.errors import require
from egoqa.harness.models.base import Backend, Context, Provider
from egoqa.harness.models.hf import identity
from egoqa.harness.models.hf.spec import LocalSpec

_VERSION = 1  # raise it when the same weights would give other vectors


class Embedder(Provider):
    local = embeds = True
    options = frozenset({"device"})

    def identify(self, store: Store, known: Json | None, online: bool) -> Json | None:
        name = self.spec.name
        if known and not online:
            return known
        found = (
            identity.folder_identity(name, store)
            if identity.is_folder(name)
            else identity.hub_identity(name, None, online)
        )
        return found and found | {"embedder": _VERSION}

    def open(self, context: Context) -> Backend:
        require("local", "torch", "torchvision", "transformers")
        from egoqa.harness.models.hf.embedding_backend import EmbeddingBackend

        return EmbeddingBackend(LocalSpec.of(self.spec), context)
