"""Which weights a name stands for: a hub commit, or a digest of a folder's files."""

import re
from pathlib import Path

from egoqa.cache.digests import file_digest
from egoqa.cache.keys import Json, digest
from egoqa.cache.notes import NoteKind, Notes
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError
from egoqa.harness.core.files import decode, read_bytes, read_table, user_path
from egoqa.harness.models.cached import TRAINING_FILE
from egoqa.harness.models.hf.chat_form import ChatForm, examine, renderer
from egoqa.harness.models.hf.families import family

_CHAT_FORMS = Notes(NoteKind.CHAT_FORM, ChatForm)
_WEIGHTS = re.compile(r".+\.safetensors|(pytorch|adapter)_model.*\.bin")
_SETTINGS = re.compile(
    r"(generation_|.*processor_)?config\.json|.+\.index\.json|chat_template\.(json|jinja)|tokenizer.*"
    r"|(vocab|merges|added_tokens|special_tokens_map)\.(json|txt)|.+\.model"
)
_PROVENANCE = ("base_model_name_or_path", "revision", "peft_version")


def is_folder(name: str) -> bool:
    """Whether the name means a folder, present or not. A folder hides a hub repository of the same name."""
    return user_path(name).exists() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)


def absolute(folder: str) -> str:
    """For a process that may have another working directory."""
    return str(user_path(folder).absolute())


def architecture(config: Path) -> str:
    found = read_table(config).get("model_type")
    if not isinstance(found, str):
        raise EgoqaError(f"{config}: no model_type, so this is not a transformers checkpoint")
    return found


def folder_identity(name: str, store: Store | None) -> Json:
    folder = _folder(name, "model folder (a hub name has the form hf/OWNER/NAME)")
    if (folder / "adapter_config.json").exists():
        raise EgoqaError(f"{name} holds an adapter: name its base model with --model and pass this as --adapter")
    if not (folder / "config.json").exists():
        raise EgoqaError(f"{name}: no config.json, so this is not a transformers checkpoint")
    found = architecture(folder / "config.json")
    return {"architecture": found, "weights": digest(_weights(folder, store) | _digests(folder, _SETTINGS, store))}


def adapter_digest(name: str, store: Store | None) -> str:
    folder = _folder(name, "adapter folder")
    if is_fully_tuned(name):
        return str(folder_identity(name, store)["weights"])
    if not (folder / "adapter_config.json").exists():
        raise EgoqaError(f"{name}: no adapter_config.json, so this is not a peft adapter")
    config = {key: value for key, value in read_table(folder / "adapter_config.json").items() if key not in _PROVENANCE}
    if isinstance(config.get("target_modules"), list):  # peft writes a set, in any order
        config["target_modules"] = sorted(map(str, config["target_modules"]))
    return digest({"config": config, "weights": _weights(folder, store)})


def is_fully_tuned(adapter: str) -> bool:
    """`egoqa train --tune full` leaves a whole model, which as an adapter takes its base model's place."""
    return all((user_path(adapter) / name).is_file() for name in (TRAINING_FILE, "config.json"))


def other_base(adapter: str, base: Json) -> str | None:
    """The name of the model that egoqa tuned this from, if its weights are not known to be those of `base`."""
    if not (file := user_path(adapter) / TRAINING_FILE).is_file():
        return None
    record = read_table(file)
    weights = {key: value for key, value in base.items() if key in ("architecture", "weights", "repository", "commit")}
    same = isinstance(origin := record.get("identity"), dict) and weights.items() <= origin.items()
    return None if same else str(record.get("base_model"))


def check_base(adapter: str, base: Json) -> None:
    """Such a model would answer under any name, so it must have come from the one given."""
    if is_fully_tuned(adapter) and (origin := other_base(adapter, base)):
        raise EgoqaError(
            f"{adapter} is a whole model, tuned from other weights ({origin}); "
            f"run it with --model hf/{adapter} and no --adapter"
        )


def hub_identity(name: str, revision: str | None, online: bool) -> Json | None:
    """None where the hub is out of reach and this machine has no copy."""
    from huggingface_hub import errors, hf_hub_download

    try:
        config = Path(hf_hub_download(name, "config.json", revision=revision, local_files_only=not online))
    except errors.LocalEntryNotFoundError:
        return None
    except errors.GatedRepoError:
        raise EgoqaError(f"{name} is gated: accept its terms on the hub, then run `hf auth login`") from None
    except errors.RevisionNotFoundError:
        raise EgoqaError(f"{name} has no revision {revision!r} on the hub") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise EgoqaError(f"{name} is neither a folder here nor a hub repository that you can read") from None
    except errors.EntryNotFoundError:
        raise EgoqaError(f"{name} has no config.json on the hub, so it is not a transformers checkpoint") from None
    except OSError as error:
        raise EgoqaError(f"{name}: cannot fetch config.json from the hub: {error}") from None
    # The hub client keeps each file under snapshots/COMMIT/.
    return {"architecture": architecture(config), "repository": name, "commit": config.parent.name}


def chat_form(name: str, found: Json, store: Store | None, online: bool) -> ChatForm | None:
    """Of the model with this identity, or None where its template is not at hand. The cache remembers it."""
    known = family(found["architecture"])
    if known.template:
        return ChatForm()
    weights = found.get("weights") or found["commit"]
    if noted := _CHAT_FORMS.get(store, weights):
        return noted
    if not (source := _chat_template(name, found.get("commit"), online)):
        return None
    form = examine(renderer(source), known.always_thinks)
    _CHAT_FORMS.put(store, weights, form)
    return form


def _chat_template(name: str, commit: str | None, online: bool) -> str | None:
    """From the files in which a processor looks for it, in the same order."""
    for file in ("chat_template.jinja", "chat_template.json", "processor_config.json"):
        if commit:
            from huggingface_hub import errors, hf_hub_download

            try:
                path = Path(hf_hub_download(name, file, revision=commit, local_files_only=not online))
            except (OSError, errors.EntryNotFoundError):
                continue
        elif not (path := user_path(name) / file).is_file():
            continue
        source = read_table(path).get("chat_template") if file.endswith(".json") else decode(read_bytes(path), path)
        if isinstance(source, str):
            return source
    return None


def verify(name: str, adapter: str | None, identity: Json, store: Store | None) -> None:
    """Replies are stored under the identity, so no other weights may give them."""
    if "weights" in identity and folder_identity(name, store)["weights"] != identity["weights"]:
        raise EgoqaError(f"{name}: these are not the weights that the run began with")
    if (adapter_digest(adapter, store) if adapter else None) != identity.get("adapter"):
        raise EgoqaError(f"{adapter}: this is not the adapter that the run began with")


def _folder(name: str, what: str) -> Path:
    if not (folder := user_path(name)).is_dir():
        raise EgoqaError(f"{name}: no such {what}")
    if (folder / TRAINING_FILE).exists() and not ((folder / "adapter_config.json").exists() or is_fully_tuned(name)):
        raise EgoqaError(f"{name}: this training is unfinished; the same `egoqa train` command resumes it")
    return folder


def _weights(folder: Path, store: Store | None) -> dict[str, str]:
    if not (found := _digests(folder, _WEIGHTS, store)):
        raise EgoqaError(f"{folder}: no weights (*.safetensors) in this folder")
    return found


def _digests(folder: Path, names: re.Pattern[str], store: Store | None) -> dict[str, str]:
    try:
        files = (path for path in folder.iterdir() if names.fullmatch(path.name) and not path.is_dir())
        return {path.name: file_digest(path, store) for path in files if not path.name.startswith(".")}
    except OSError as error:
        raise EgoqaError(f"{error.filename}: {error.strerror}") from None
