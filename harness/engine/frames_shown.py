"""How many frames of what size a run's questions show."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from egoqa.cache.keys import digest
from egoqa.cache.store import Store
from egoqa.harness.core.chat import Image, Video
from egoqa.harness.core.settings import Settings
from egoqa.harness.core.sizes import Size
from egoqa.harness.engine.evidence import asked_with, with_frame_times
from egoqa.harness.engine.models_in_use import ModelsInUse
from egoqa.harness.prompting.prompter import decoding_of
from egoqa.harness.runs.record import FramesShown, Record, Run


def with_frames_shown(run: Run, models: ModelsInUse) -> Run:
    """The run with `Header.frames`, and with the frames' times. This goes by the prompts, not by the settings."""
    run = with_frame_times(run, models)
    counts: set[int] = set()
    parts: dict[Image | Video, None] = {}
    for record in run.records:
        prompts = next(filter(None, asked_with(run, record)), [])
        counts.update(sum(_count(part, record) for part in media) for media in prompts)
        parts.update((part, None) for media in prompts for part in media)
    if not counts:
        return run
    sizes = Counter(part.frame_size for part in parts if isinstance(part, Video))
    sizes.update(_image_sizes([part for part in parts if isinstance(part, Image)], models.store))
    provider, decoding = models.named[0].provider, decoding_of(Settings.parse(run.header.settings))
    ranked = sorted(sizes, key=lambda size: (-sizes[size], size))
    sent = list(dict.fromkeys(provider.sent_size(size, decoding) for size in ranked))
    frames = FramesShown(least=min(counts), most=max(counts), sizes=sent, local=provider.local)
    return replace(run, header=replace(run.header, frames=frames))


def _count(part: Image | Video, record: Record) -> int:
    if isinstance(part, Image):
        return 1
    # Two of the times that a method chose may fall on one frame.
    return min(part.frames, len(record.shown.times)) if part.times and part.shape and record.shown else part.frames


def _image_sizes(images: Collection[Image], store: Store) -> dict[Size, int]:
    """How many have each size. The cache remembers that, so that a cached run opens no image."""
    if not images:
        return {}
    name = "sizes:" + digest([(image.digest, image.max_pixels, image.grid, image.min_pixels) for image in images])
    if not (note := store.note(name)):
        from egoqa.harness.media.images import image_size

        note = {"sizes": list(Counter(map(image_size, images)).items())}
        if store.writable:
            store.set_note(name, note)
    return {(width, height): count for (width, height), count in note["sizes"]}
