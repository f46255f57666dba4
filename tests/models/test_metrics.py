"""The text metrics, through the provider that the harness uses."""

import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest

from egoqa.errors import EgoqaError, Unavailable
from egoqa.harness.core.chat import Request, say
from egoqa.harness.models import PROVIDERS
from egoqa.harness.models.base import Job
from egoqa.harness.models.metrics import METRICS, SIM_MODEL, metric_request, sim_commit
from egoqa.harness.models.metrics.words import exact_match
from egoqa.harness.models.spec import ModelSpec


def provider(name):
    return PROVIDERS.load("metric")(ModelSpec("metric", name))


def backend(name):
    return provider(name).open(SimpleNamespace(identity=provider(name).identify(None, None, True)))


def jobs(pairs, name="rouge_l"):
    return [Job(str(n), metric_request(name, *pair), "metrics", str(n)) for n, pair in enumerate(pairs)]


def scores(name, pairs):
    found = {
        job.key: response.values[name] for chunk in backend(name).complete(jobs(pairs, name)) for job, response in chunk
    }
    return [found[str(n)] for n in range(len(pairs))]


@pytest.fixture
def wordnet():
    pytest.importorskip("rouge_score")
    return pytest.importorskip("egoqa.harness.models.metrics.wordnet")


def test_rouge_l():
    pytest.importorskip("rouge_score")
    pairs = [("on the table", "table"), ("Table.", "table"), ("tables", "table"), ("red cup", "cup red"), ("cup", "")]
    assert scores("rouge_l", pairs) == [0.5, 1.0, 0.0, 0.5, 0.0]


def test_meteor(wordnet):
    expected = {
        ("table", "Table."): 0.5,
        ("on the table", "on the table"): 0.9815,
        ("sofa", "couch"): 0.5,  # only WordNet knows this
        ("sofa", "spoon"): 0.0,
        ("on the table", "table"): 0.1786,  # recall weighs more than precision
        ("table", "on the table"): 0.4167,
        ("table", ""): 0.0,
    }
    try:
        found = scores("meteor", list(expected))
    except Unavailable as error:
        if "METEOR needs WordNet" not in str(error):
            raise
        pytest.skip(str(error))
    assert found == pytest.approx(list(expected.values()), abs=5e-5)


EQUAL = ["在桌子上", "на столе", "मेज़ पर", "テーブルの上", "식탁 위", "บนโต๊ะ", "على الطاولة", "στο τραπέζι", "2个", "è"]
DIFFERENT = [
    *(("左边2个", "右边2个"), ("2 слева", "2 справа"), ("iPhone काला", "iPhone कील"), ("bàn", "bán")),
    ("it says 出口", "it says 入口"),
]
UNCHANGED = [
    *(("in the café", "the café"), ("café", "cafe"), ("crème brûlée", "Crème brûlée."), ("man’s hat", "man's hat")),
    *(("yes", "Yes 👍\ufe0f"), ("1", "1\ufe0f\u20e3"), ("½ cup", "cup"), ("5 Ω resistor", "5 resistor"), ("90º", "90")),
    *(("table", "桌子"), ("左", "右"), ("да", ""), ("?", "?"), ("cup", "cup \ud83d")),
    ("Line 7.", 'You are on the "7号线", which is Line 7.'),
]  # fmt: skip


@pytest.mark.parametrize("name", ["rouge_l", "meteor"])
def test_other_languages_are_scored_by_their_own_words(name, wordnet):
    equal = scores(name, [(text, text.upper() + "。") for text in EQUAL])
    assert min(equal) >= (1 if name == "rouge_l" else 0.5)
    same = scores(name, [(reference, reference) for reference, _ in DIFFERENT])
    assert all(score < best for score, best in zip(scores(name, DIFFERENT), same, strict=True))


@pytest.mark.parametrize("name", METRICS)
def test_a_pair_has_a_new_key_only_if_it_has_a_new_score(name):
    def is_as_released(pair):
        return jobs([pair], name)[0].request.to_json() == Request((say("user", *pair),)).to_json()

    assert all(map(is_as_released, UNCHANGED))
    assert {is_as_released(pair) for pair in [*DIFFERENT, *zip(EQUAL[:-2], EQUAL, strict=False)]} == {name == "sim"}
    assert is_as_released(("2个", "2个")) == (name != "meteor")


def test_english_is_scored_as_the_libraries_score_it(wordnet):
    from nltk.translate.meteor_score import single_meteor_score
    from rouge_score.rouge_scorer import RougeScorer
    from rouge_score.tokenizers import DefaultTokenizer

    tokenizer, synonyms = DefaultTokenizer(), wordnet.load_wordnet()
    rouge = RougeScorer(["rougeL"], tokenizer=tokenizer)
    assert scores("rouge_l", UNCHANGED) == [rouge.score(*pair)["rougeL"].fmeasure for pair in UNCHANGED]
    meteor = [single_meteor_score(*map(tokenizer.tokenize, pair), wordnet=synonyms) for pair in UNCHANGED]
    assert scores("meteor", UNCHANGED) == meteor


def test_meteor_refuses_to_score_without_wordnet(wordnet, monkeypatch, tmp_path):
    monkeypatch.setattr("nltk.data.path", [])
    monkeypatch.setattr(wordnet, "SYSTEM_FOLDER", tmp_path)
    with pytest.raises(Unavailable, match=r"python -m nltk\.downloader wordnet"):
        backend("meteor")
    for part in ("noun", "verb", "adj", "adv"):
        for name in (f"data.{part}", f"index.{part}", f"{part}.exc"):
            (tmp_path / name).touch()
    with pytest.raises(Unavailable, match="incomplete"):
        backend("meteor")


def test_wordnet_is_read_from_a_zip_as_nltk_downloads_it(wordnet, monkeypatch, tmp_path):
    if not wordnet.SYSTEM_FOLDER.is_dir():
        pytest.skip("needs Debian's wordnet-base to make the zip from")
    (tmp_path / "corpora").mkdir()
    with zipfile.ZipFile(tmp_path / "corpora/wordnet.zip", "w") as archive:
        archive.mkdir("wordnet")
        for path in filter(lambda path: path.is_file(), wordnet.SYSTEM_FOLDER.iterdir()):
            archive.write(path, f"wordnet/{path.name}")
    monkeypatch.setattr("nltk.data.path", [str(tmp_path)])
    monkeypatch.setattr(wordnet, "SYSTEM_FOLDER", tmp_path / "absent")
    assert scores("meteor", [("sofa", "couch")]) == [0.5]


def test_sim_is_the_cosine_of_the_real_minilm():
    pytest.importorskip("sentence_transformers")
    import torch
    from transformers import AutoModel, AutoTokenizer

    try:
        commit = sim_commit()
    except Unavailable as error:
        pytest.skip(str(error))
    pairs = [("sofa", "couch"), ("sofa", "three"), ("on the table", "on the table"), ("cup", ""), ("cup", "cup \ud83d")]
    found = scores("sim", pairs)
    assert found[0] > 0.8 > 0.4 > found[1]
    assert found[2] == pytest.approx(1.0)

    tokenizer, model = (kind.from_pretrained(SIM_MODEL, revision=commit) for kind in (AutoTokenizer, AutoModel))
    with torch.no_grad():
        vectors = [[model(**tokenizer(t, return_tensors="pt"))[0].mean(1) for t in pair] for pair in pairs[:4]]
    assert found[:4] == pytest.approx([float(torch.cosine_similarity(*pair)) for pair in vectors], abs=1e-5)


def test_results_come_in_lists_of_a_few_hundred():
    pytest.importorskip("rouge_score")
    assert [len(chunk) for chunk in backend("rouge_l").complete(jobs([("a", "b")] * 600))] == [256, 256, 88]


def test_a_metric_is_not_a_chat_model():
    with pytest.raises(EgoqaError, match="choose from sim, rouge_l, meteor"):
        provider("bleu")
    pytest.importorskip("rouge_score")
    with pytest.raises(EgoqaError, match="cannot answer or judge"):
        next(backend("rouge_l").complete([Job("key", Request((say("user", "Where?"),)), "answers", "1")]))


@pytest.mark.parametrize("name", METRICS)
def test_a_missing_extra_names_its_install_step(name, monkeypatch):
    monkeypatch.setattr("egoqa.errors.find_spec", lambda module: None)
    with pytest.raises(Unavailable, match=r"pip install .*\[metrics\]"):
        backend(name)


def test_identity_needs_no_library_or_network():
    code = """
import sys
from egoqa.harness.models.spec import ModelSpec
from egoqa.harness.models.metrics import TextMetric
sim, meteor, rouge = (TextMetric(ModelSpec("metric", name)) for name in ("sim", "meteor", "rouge_l"))
known = {"version": 1, "commit": "abc"}
assert sim.identify(None, known, True) == known and sim.identify(None, None, False) is None
assert None != meteor.identify(None, None, False) != rouge.identify(None, None, False)
assert not {"torch", "nltk", "rouge_score", "transformers", "huggingface_hub"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("reference", "prediction", "same"),
    [
        ("on the table", " On  table.", True),
        ("t-shirt", "A T shirt", True),
        ("man's hat", "man’s hat", True),
        ("café", "CAFE\u0301", True),
        ("A", "a.", True),
        ("A", "the", False),
        ("1", "10", False),
        ("1.5", "15", False),
        ("on the table", "table", False),
        ("?", "!", False),
        ("the", "", False),
        ("-18", "18", False),
        ("-$5", "$5", False),
        ("温度-18", "温度18", False),
        ("-18 °C", "−18°C", True),
        ("3-4", "3 - 4", True),
        ("covid-19", "Covid 19", True),
        (".5", "5", False),
        (".5", "0.5", True),
        ("No.5", "no 5", True),
        ("1/2", "1-2", False),
        ("½ cup", "1/2 cup", True),
        ("1,000", "1000", True),
        ("1,2", "1, 2", True),
        ("gate A", "gate", False),
        ("काला", "कील", False),
        ("ข้าว", "ข่าว", False),
        ("右边2个", "右边 2 个。", True),
        ("ok", "ok ✔\ufe0f", True),
    ],
)
def test_exact_match(reference, prediction, same):
    assert exact_match(reference, prediction) is same
