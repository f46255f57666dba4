"""Fetching EgoCross's files, and finding them wherever people keep them."""

import os
from collections.abc import Sequence
from pathlib import Path

from egoqa.errors import EgoqaError, NotFound
from egoqa.harness.core.files import folder_of, names_in
from egoqa.harness.core.task import Source

QUESTIONS = "egocross_testbed_imgs"
ANSWERS = "egocross_testbed_answers"
_TESTBED = "egocross_testbed"
_SUPPORT = "EgoCross_support_set"
_FRAME_DEPTH = 6  # <Dataset>/generated/<video>/frames/<question>/<frame>, and frames/<Dataset>/... in the support set

REPOSITORY = "myuniverse/EgoCross"
ACCESS = f"""EgoCross is gated. To get it:
  1. Request access at https://huggingface.co/datasets/{REPOSITORY}
  2. Once it is granted, run `hf auth login` or set HF_TOKEN
  3. Run this command again; it continues where it stopped"""


def download(folder: Path) -> None:
    import httpx2
    from huggingface_hub import HfApi, snapshot_download

    try:
        # Asked first, because `snapshot_download` takes any existing folder for a finished download if the hub is down.
        commit = HfApi().dataset_info(REPOSITORY).sha
        snapshot_download(REPOSITORY, repo_type="dataset", revision=commit, local_dir=folder)
    except (OSError, httpx2.HTTPError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise EgoqaError(f"cannot download {REPOSITORY} to {folder}: {cause}\n{ACCESS}") from None


def test_files(data: Path) -> tuple[Path, Path | None]:
    """The questions file, and the answers file if there is one. The answers file has the questions too."""
    if data.is_file():
        if data.stem == ANSWERS:
            return _named(data.parent, QUESTIONS) or data, data
        return data, _named(data.parent, ANSWERS)
    for folders in ([data], [data / _TESTBED], _subfolders(data)):
        found = [file for folder in folders if (file := _named(folder, QUESTIONS) or _named(folder, ANSWERS))]
        if found:
            return _only(found, "--data"), _named(found[0].parent, ANSWERS)
    raise EgoqaError(f"{data}: no {QUESTIONS}.json here or one folder down. `egoqa data download egocross` fetches it")


def support_files(source: Source) -> list[Path]:
    """train.json, or where that is absent the files of the single domains."""
    start = source.support or source.data
    if start.is_file() and (source.support or start.name.startswith("train")):
        return [start]
    folder = folder_of(start).resolve()
    places = [[folder], [folder / _SUPPORT], _subfolders(folder)]
    if not source.support and (start.is_file() or _named(folder, QUESTIONS) or _named(folder, ANSWERS)):
        places.append([folder.parent / _SUPPORT])
    for folders in places:
        if found := [place for place in folders if _support_in(place)]:
            return _support_in(_only(found, "--support-data"))
    raise NotFound(f"{start}: cannot find the support set ({_SUPPORT}/train.json); name it with --support-data")


def frame_path(written: str, folder: str) -> str:
    """`folder` holds the file that names the frame. Strings, not Paths: there are 12,000 frames."""
    path = written.strip().replace("\\", "/")
    if path.startswith(f"/{_TESTBED}/"):
        return folder + path[len(_TESTBED) + 1 :]
    if os.path.exists(direct := os.path.join(folder, path)):
        return direct
    # Written on another machine, or relative to another folder: the end of the path is still the same.
    moved = os.path.join(folder, *path.split("/")[-_FRAME_DEPTH:])
    return moved if os.path.exists(moved) else direct


def _named(folder: Path, stem: str) -> Path | None:
    found = [path for suffix in (".json", ".jsonl") if os.path.isfile(path := folder / (stem + suffix))]
    if len(found) > 1:
        raise EgoqaError(f"{folder}: holds both {stem}.json and {stem}.jsonl; keep one")
    return found[0] if found else None


def _support_in(folder: Path) -> list[Path]:
    whole = _named(folder, "train")
    parts = [_named(folder, f"train_{domain}") for domain in ("animal", "industry", "xsports", "surgery")]
    return [whole] if whole else [part for part in parts if part]


def _subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in names_in(folder) if os.path.isdir(folder / name)]


def _only(found: Sequence[Path], option: str) -> Path:
    if len(found) > 1:
        raise EgoqaError(f"both {found[0]} and {found[1]} could be meant; name one with {option}")
    return found[0]
