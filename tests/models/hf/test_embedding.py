"""Vectors for texts and frames."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest
from models.hf.support import ask, clip, frame

from egoqa import api
from egoqa.cache.digests import file_digest
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Decoding, Request, Video, say
from egoqa.harness.media.video import read_frames
from egoqa.harness.models.base import Context
from egoqa.harness.models.hf.embedding import Embedder
from egoqa.harness.models.spec import ModelSpec
from kit.tiny import DEVICE, tiny_embedder

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return tiny_embedder(tmp_path_factory.mktemp("siglip"))


def embed(name, *lists):
    provider = Embedder(ModelSpec("embed", str(name), device=DEVICE))
    if not (identity := provider.identify(None, None, True)):
        pytest.skip(f"{name} is not downloaded and the hub is out of reach")
    with closing(provider.open(Context(identity, None, None, print))) as backend:
        return ask(backend, [Request((say("user", *parts),), Decoding(embed=True)) for parts in lists])


def test_each_text_and_frame_gets_the_model_s_own_vector_in_order(siglip, tmp_path):
    video = clip(tmp_path, frames=2)
    (reply,) = embed(siglip, ["Which tool", video, "Where"])
    pictures = [one.picture for one in read_frames(video)]
    inputs = transformers.AutoProcessor.from_pretrained(siglip)(
        text=["Which tool", "Where"], images=pictures, padding="max_length", max_length=8, return_tensors="pt"
    )
    stock = transformers.AutoModel.from_pretrained(siglip)(**inputs)
    expected = torch.cat([stock.text_embeds[:1], stock.image_embeds, stock.text_embeds[1:]]).detach().numpy()
    np.testing.assert_allclose(reply.vectors, expected, atol=1e-3)
    assert reply.times == (None, *(one.time for one in read_frames(video)), None)


def test_the_end_of_a_long_text_counts_too(siglip):
    (reply,) = embed(siglip, ["Which tool " * 9 + end for end in ("is held", "happens next")])
    assert np.linalg.norm(reply.vectors, axis=1) == pytest.approx(1, abs=1e-2)
    assert np.abs(reply.vectors[0] - reply.vectors[1]).max() > 0.005


def test_a_model_that_does_not_embed_both_is_refused(tiny, tmp_path):
    with pytest.raises(EgoqaError, match="does not embed both"):
        embed(tiny("smolvlm"), [frame(tmp_path, 0)])


@dataclass
class Embedding(api.Method):
    model: str

    def models(self):
        return [self.model]

    def request(self, prefix, sample, prompts):
        reply = yield prompts.embed(self.model, sample.question)
        return api.Answer(sample.letters[int(reply.vectors[0, 0] > 0)])


def test_no_model_is_loaded_in_a_dry_run_or_when_all_is_cached(siglip, options, run, monkeypatch):
    settings = {"method": Embedding(f"embed/{siglip}"), "limit": 2}
    with monkeypatch.context() as patch:
        patch.setattr(Embedder, "open", None)
        assert api.estimate("egocross", **options | settings)["new_calls"] == 2
    first = run(out="first", **settings)
    monkeypatch.setattr(Embedder, "open", None)
    assert first.complete and run(out="second", **settings).records == first.records


@pytest.mark.slow
def test_siglip_tells_real_clips_apart(shared):
    paths = [shared / "data/clips" / name for name in ("cook_joined_25s.mp4", "intel_bottles.mp4", "gopro_walk.mp4")]
    videos = [Video(file_digest(path), 2, 224, path=str(path)) for path in paths]
    words = ["someone cooking in a kitchen", "bottles of water on a table", "a walk outdoors"]
    frames, texts = embed("google/siglip-base-patch16-224", videos, words)
    assert (frames.vectors @ texts.vectors.T).argmax(1).tolist() == [0, 0, 1, 1, 2, 2]
