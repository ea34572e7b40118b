import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tfbert  # noqa: E402

ROOT = Path(__file__).parent.parent
TINY = "google/bert_uncased_L-2_H-128_A-2"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpora():
    """Public corpora, which are not part of this repository."""
    folder = Path(os.environ.get("TFBERT_CORPORA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the public corpora: set TFBERT_CORPORA")
    return folder


@pytest.fixture(scope="session")
def cased():
    return tfbert.Tokenizer.from_pretrained("google-bert/bert-base-cased")


@pytest.fixture(scope="session")
def dslim():
    return tfbert.load("dslim/bert-base-NER")


@pytest.fixture(scope="session")
def english_run(tmp_path_factory):
    """The folder of a tiny pretrained model, fine-tuned on the English sample with the default recipe."""
    folder = tmp_path_factory.mktemp("english") / "run"
    tfbert.train("ner", ROOT / "data/ner", model=TINY, output=folder)
    return folder


@pytest.fixture(scope="session")
def chinese_run(tmp_path_factory):
    """The folder of a scratch model with a CRF, trained on the Chinese sample."""
    folder = tmp_path_factory.mktemp("chinese") / "run"
    tfbert.train("ner", ROOT / "data/ner-zh", model="scratch", crf=True, output=folder)
    return folder


@pytest.fixture(scope="session")
def squad():
    return tfbert.load("distilbert/distilbert-base-cased-distilled-squad")


@pytest.fixture(scope="session")
def qa_run(tmp_path_factory):
    """The folder of a tiny model, trained on the QA sample with all three techniques."""
    folder = tmp_path_factory.mktemp("qa")
    (folder / "synonyms.txt").write_text("small, little\nmoney, cash\n")
    techniques = dict(ensemble=3, self_distill=True, augment=True, synonyms=folder / "synonyms.txt")
    tfbert.train("qa", ROOT / "data/qa", model=TINY, output=folder / "run", **techniques)
    return folder / "run"


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
