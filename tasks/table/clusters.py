"""However the rows spell a file or a source video, its questions are one cluster."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from egoqa.harness.core.sample import Sample
from egoqa.harness.data.clip_names import clip_key


def with_one_name_per_video(samples: Sequence[Sample], paths: Mapping[str, str]) -> list[Sample]:
    """`paths` has the file or folder that each sample's `footage` means."""
    files = {name: _identity(path) for name, path in paths.items()}
    sources = {files[sample.footage]: clip_key(sample.video) for sample in samples if sample.video != sample.footage}

    def cluster(sample: Sample) -> str:
        file = files[sample.footage]
        return clip_key(sample.video) if sample.video != sample.footage else sources.get(file, file)

    spellings = defaultdict(list)
    for sample in samples:  # a source video's name before a clip's, and then the shortest
        spellings[cluster(sample)].append((sample.video == sample.footage, len(sample.video), sample.video))
    names = {key: min(found)[-1] for key, found in spellings.items()}
    return [replace(sample, video=names[cluster(sample)]) for sample in samples]


def _identity(path: str) -> str:
    """A run without video has no file to go by, only the name."""
    folder, name = os.path.split(real := os.path.realpath(path))
    return real if os.path.exists(real) else os.path.join(folder, clip_key(name))
