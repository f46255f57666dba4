"""Release 0.1 gave a compatible server's model an identity with more fields. Replies cached under one are found."""

from collections.abc import Callable

from egoqa.cache.keys import Json, digest
from egoqa.cache.notes import NoteKind, Notes
from egoqa.cache.store import Store

_HISTORIES = Notes(NoteKind.SERVED, list[Json], "identities")

# It took all other fields of the server's listing into the identity.
_LEFT_OUT = frozenset(
    {"object", "permission", "status", "state", "loaded", "pricing", "description"}
    | {"created", "created_at", "modified_at", "updated_at", "max_model_len"}
)


def with_history(store: Store | None, plain: Json, latest: list[Json]) -> list[Json]:
    """Adds the identities before the latest ones, so that going back to earlier weights finds their replies."""
    history = _HISTORIES.get(store, digest(plain)) or []
    found = latest + [identity for identity in history if identity not in latest]
    if len(found) > len(history):
        _HISTORIES.put(store, digest(plain), found)
    return found


def earlier_identity(
    plain: Json, entry: Json, serves: Json, earlier: list[Json], weights: Callable[[Json], Json]
) -> Json | None:
    """The identity under which the cache may have replies of these weights, or None if today's identity will do.

    `entry` is the model's in the server's listing. `weights` picks the fields that mean the weights from such an
    entry, and `serves` is what today's identity has of them.
    """
    for identity in earlier:
        if weights(identity.get("serves", {})) in (serves, weights(entry)):
            return identity
    # Release 0.1 did not find Ollama's NAME:latest among several models.
    if entry.get("id") == f"{plain['name']}:latest" and (bare := [one for one in earlier if "serves" not in one]):
        return bare[0]
    if any(weights(one.get("serves", {})) != one.get("serves", {}) for one in earlier):
        # That release has used this server, so it may have met these weights too.
        listed = {field: value for field, value in entry.items() if field not in _LEFT_OUT}
        return plain | {"serves": listed} if listed else plain
    return None
