import io
import random

import pytest
from PIL import Image as Pillow

from egoqa.harness.media.images import without_coded_pixels


def saved(mode="RGB", kind="JPEG", **options):
    buffer = io.BytesIO()
    Pillow.frombytes("RGB", (48, 40), random.Random(0).randbytes(48 * 40 * 3)).convert(mode).save(
        buffer, kind, **options
    )
    return buffer.getvalue()


def decodes(data):
    try:
        with Pillow.open(io.BytesIO(data)) as picture:
            if picture.width * picture.height > 1 << 20:  # a damaged size, which is slow to decode
                return None
            picture.load()
    except (OSError, SyntaxError, ValueError, Pillow.DecompressionBombError):
        return False
    return True


def damaged(data, rng):
    at = rng.randrange(len(data))
    piece = rng.choice([rng.randbytes(1), rng.randbytes(20), bytes(50), b"\xff" + rng.randbytes(1), b"\xff\xd9"])
    return rng.choice([data[:at], data[:at] + piece + data[at:], data[:at] + piece + data[at + len(piece) :]])


def test_only_a_whole_jpeg_of_one_scan_is_shortened():
    whole = saved()
    assert len(without_coded_pixels(whole + b"a trailer")) < len(whole) / 2
    for other in (whole[:-2], saved(progressive=True), saved(kind="PNG"), b""):
        assert without_coded_pixels(other) == other


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"mode": "L"}, {"mode": "CMYK"}, {"restart_marker_blocks": 2}])
def test_the_shortened_file_decodes_exactly_when_the_whole_one_does(options):
    rng, whole, outcomes = random.Random(1), saved(**options), set()
    for _ in range(250):
        data = damaged(whole, rng)
        outcomes.add((decodes(data), decodes(without_coded_pixels(data))))
    assert outcomes - {(None, None)} == {(True, True), (False, False)}
