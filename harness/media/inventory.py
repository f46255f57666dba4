"""Hashing, measuring and checking the media files of many samples in one pass."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from msgspec import convert, to_builtins

from egoqa.cache.keys import digest
from egoqa.cache.progress import stage
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError
from egoqa.harness.core import limits
from egoqa.harness.core.chat import Image, Video
from egoqa.harness.core.sample import END_OF_CLIP, Clip, ClipFacts, Frame, Sample, listed_questions
from egoqa.harness.core.sizes import size_text
from egoqa.harness.core.task import Source, Task
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.media.hashing import hash_files
from egoqa.harness.media.threads import in_threads

_FACTS_VERSION = 1  # raise it when the same clip would be measured differently

# By digest, so that the runs of a suite decode a frame once between them.
_sound_images: set[str] = set()

Faults = dict[str, str]
"""For each file that cannot be used, its path and the cause. The cause holds no path, so a run folder may keep it."""

_ROUNDING_SECONDS = 1.0
_RATE_DRIFT = 1.001  # of times that were counted at 30 frames a second in a video with 29.97


def hash_media(samples: Sequence[Sample], store: Store | None, watcher: Watcher) -> tuple[list[Sample], Faults]:
    """The samples with their media's digests, and the files that cannot be read. Those get an empty digest."""
    files = (file for sample in samples for file in media_files(sample))
    size_limits = {file.path: limits.IMAGE_BYTES if isinstance(file, Frame) else None for file in files}
    digests, faults = hash_files(size_limits, store, watcher)

    def hashed(sample: Sample) -> Sample:
        frames = tuple(Frame(frame.path, frame.time, digests.get(frame.path, "")) for frame in sample.frames)
        clip = sample.clip and sample.clip._replace(digest=digests.get(sample.clip.path, ""))
        return replace(sample, frames=frames, clip=clip)

    return list(map(hashed, samples)), faults


def measure_clips(samples: Sequence[Sample], store: Store | None, watcher: Watcher) -> tuple[list[Sample], Faults]:
    """The samples with their clips' facts, and the videos that cannot be used.

    The cache remembers the facts by digest, so that a cached run opens no video.
    """
    clips = dict.fromkeys(sample.clip for sample in samples if sample.clip)
    names = {c: "clip:" + digest([_FACTS_VERSION, c.content]) for c in clips if c.digest and store}
    known = {clip: convert(note, ClipFacts) for clip, name in names.items() if store and (note := store.note(name))}
    by_file: defaultdict[str, list[Clip]] = defaultdict(list)
    for clip in (clip for clip in clips if clip not in known):
        by_file[clip.path].append(clip)
    faults: Faults = {}
    new: dict[Clip, ClipFacts] = {}
    if by_file:
        with stage(watcher, "Reading videos", len(by_file)), in_threads(_measured, by_file.values()) as results:
            for path, (facts, cause) in zip(by_file, results, strict=True):
                new |= facts
                faults |= {path: cause} if cause else {}
                watcher.advance()
    if new and store and store.writable:
        store.set_notes({names[clip]: to_builtins(facts) for clip, facts in new.items() if clip in names})
    known |= new
    return [replace(s, clip=s.clip._replace(facts=known.get(s.clip))) if s.clip else s for s in samples], faults


def examine_media(samples: Sequence[Sample], store: Store | None, watcher: Watcher) -> tuple[list[Sample], Faults]:
    """`hash_media`, and then `measure_clips`."""
    hashed, unreadable = hash_media(samples, store, watcher)
    measured, faults = measure_clips(hashed, store, watcher)
    return measured, faults | unreadable


def undecodable(parts: Iterable[Image | Video], watcher: Watcher) -> Faults:
    """The images that do not decode, and the videos of which too much is asked. `measure_clips` checks their files."""
    faults: Faults = {}
    images = {}
    for part in parts:
        if isinstance(part, Video):
            faults |= {part.path: cause} if (cause := _excess(part)) else {}
        elif part.digest not in _sound_images:
            images[part.path] = part
    if images:
        with stage(watcher, "Checking media", len(images)), in_threads(_fault, images.values()) as causes:
            for path, cause in zip(images, causes, strict=True):
                faults |= {path: cause} if cause else {}
                watcher.advance()
    return faults


def fault_messages(faults: Faults, samples: Sequence[Sample]) -> list[str]:
    """A line for each file, with its cause and the first question that uses it."""
    if not faults:
        return []
    owners = {file.path: f" ({owner(sample)})" for sample in reversed(samples) for file in media_files(sample)}
    return [f"{path}: {cause}{owners.get(path, '')}" for path, cause in faults.items()]


def media_files(sample: Sample) -> tuple[Frame | Clip, ...]:
    return (*sample.frames, sample.clip) if sample.clip else sample.frames


def with_digests(samples: Sequence[Sample], store: Store | None, problems: list[str], watcher: Watcher) -> list[Sample]:
    """`examine_media`, with a line in `problems` for each fault."""
    examined, faults = examine_media(samples, store, watcher)
    problems += fault_messages(faults, samples)
    return examined


def unreadable(parts: Iterable[Image | Video], samples: Sequence[Sample], watcher: Watcher) -> list[str]:
    """`undecodable`, as a line for each fault."""
    return fault_messages(undecodable(parts, watcher), samples)


def frameless(part: Image | Video) -> str | None:
    """Why a sound video has no frame for this one request. That fails its question, not the run."""
    if isinstance(part, Video) and (part.window or part.outside):
        from egoqa.harness.media.video.container import stamp_of
        from egoqa.harness.media.video.timeline import NoFrames, allowed, read_timeline

        try:
            allowed(read_timeline(part.path, stamp_of(part.path), part.track), part)
        except NoFrames as error:
            return _cause(error, part.path)
        except EgoqaError:
            pass  # `measure_clips` names it
    return None


def overrun(end: float, length: float, what: str = "the part to show", slack: float = 0.0) -> str | None:
    """Why a clip of this length cannot have this end, or None if it is past by no more than rounding."""
    if end == END_OF_CLIP or end <= length * _RATE_DRIFT + max(_ROUNDING_SECONDS, slack):
        return None
    return (
        f"{what} ends at {end:g} s, but the clip's picture lasts {length:g} s; times are in seconds, not milliseconds, "
        "and a spreadsheet takes 24:10 for hours and minutes"
    )


def report_findings(samples: Sequence[Sample], task: Task, source: Source) -> None:
    """Add to the source's problems and remarks."""
    source.problems += source.media_problems
    source.media_problems.clear()
    measured = [(sample, clip, clip.facts) for sample in samples if (clip := sample.clip) and clip.facts]
    late: dict[str, Sample] = {}
    for sample, clip, facts in measured:
        for what, times in (("the part to show", clip.span), ("the evidence", clip.interval)):
            if times and (cause := overrun(times[1], facts.file_seconds, what)):
                if task.rough_times:
                    late[sample.id] = sample
                else:
                    source.problems.append(f"{clip.path}: {cause} ({owner(sample)})")
    found = {
        "The times run past the video's end, and count only up to there": list(late.values()),
        "The part to show starts before the video, and counts from its first frame": [
            sample for sample, clip, _ in measured if clip.span and clip.span[0] < -_ROUNDING_SECONDS
        ],
        "The video is HDR, and is tone-mapped": [sample for sample, _, facts in measured if facts.hdr],
        "The file has several video tracks, and only its main one is shown": [
            sample for sample, _, facts in measured if facts.tracks > 1
        ],
    }
    source.remarks += [f"{finding}: {listed_questions(those)}." for finding, those in found.items() if those]


def owner(sample: Sample) -> str:
    return f"question {sample.id}" + (f" in {os.path.basename(sample.origin)}" if sample.origin else "")


def _measured(clips: Sequence[Clip]) -> tuple[dict[Clip, ClipFacts], str | None]:
    """The facts of one file's clips, or else its first fault."""
    from egoqa.harness.media.video.facts import measure

    try:
        return {clip: measure(clip) for clip in clips}, None
    except EgoqaError as error:
        return {}, _cause(error, clips[0].path)


def _excess(video: Video) -> str | None:
    width, height = size = video.frame_size
    if 0 < video.frames * width * height <= limits.VIDEO_REQUEST_PIXELS:
        return None
    return (
        f"cannot take {video.frames} frames of {size_text(size)}; the limit is {limits.VIDEO_REQUEST_PIXELS:,} pixels "
        f"in all, so change --max-frames or {'--max-pixels' if video.shape else '--resolution'}"
    )


def _fault(image: Image) -> str | None:
    from egoqa.harness.media.images import check_image

    try:
        check_image(image.path)
    except EgoqaError as error:
        return _cause(error, image.path)
    _sound_images.update([image.digest] if image.digest else [])
    return None


def _cause(error: EgoqaError, path: str) -> str:
    return str(error).removeprefix(f"{path}: ")  # a run folder holds no paths
