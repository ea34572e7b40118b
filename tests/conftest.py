import fcntl
import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):  # or their thread pools fight
    _cores, _worker = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
    os.sched_setaffinity(0, _cores[_worker :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])] or _cores)

import tensorflow as tf  # noqa: E402

import tfbert  # noqa: E402

ROOT = Path(__file__).parent.parent
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TINY = "google/bert_uncased_L-2_H-128_A-2"
gc.set_threshold(100_000)  # tracing makes many objects
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # TensorFlow, torch and transformers stay to the end


@pytest.fixture(autouse=True)
def graph_optimizer():
    """It takes a second for each graph. It is on for shared runs set up ahead of a test, subprocesses and sessions."""
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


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
def squad():
    return tfbert.load("distilbert/distilbert-base-cased-distilled-squad")


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """A folder that the first worker to need it fills, and that all of them share."""
    base = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent

    def made_once(name, make):
        with open(base / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (base / name).exists():
                make(base / name)
        return base / name

    return made_once


@pytest.fixture(scope="session")
def trained(made_once):
    def trained(task, data, **options):
        return made_once(data, lambda output: tfbert.train(task, ROOT / "data" / data, output=output, **options))

    return trained


@pytest.fixture(scope="session")
def english_run(trained):
    """The folder of a tiny pretrained model, fine-tuned on the English sample with the default recipe."""
    return trained("ner", "ner", model=TINY)


@pytest.fixture(scope="session")
def chinese_run(trained):
    """The folder of a scratch model with a CRF, trained on the Chinese sample."""
    return trained("ner", "ner-zh", model="scratch", epochs=25)


@pytest.fixture(scope="session")
def qa_run(trained, tmp_path_factory):
    """The folder of a tiny model, trained on the QA sample with all three techniques."""
    synonyms = tmp_path_factory.mktemp("qa") / "synonyms.txt"
    synonyms.write_text("small, little\nmoney, cash\n")
    return trained("qa", "qa", model=TINY, epochs=6, ensemble=3, self_distill=True, augment=True, synonyms=synonyms)


@pytest.fixture(scope="session")
def classifier_run(trained):
    return trained("classifier", "classifier", model=TINY)


@pytest.fixture(scope="session")
def mlm_run(trained):
    return trained("mlm", "mlm", model=TINY, epochs=3, ensemble=2)


@pytest.fixture(scope="session")
def micro(made_once):
    """The folder of a random model of one layer without dropout, which compiles in a moment."""

    def make(folder):
        tokenizer = tfbert.Tokenizer.train(path.read_text() for path in ROOT.glob("data/*/train.*"))
        tfbert.BERT(1, 32, 2, 32, tokenizer.vocab_size, drop_rate=0).save_pretrained(folder)
        tokenizer.save_pretrained(folder)

    return made_once("micro", make)


@pytest.fixture(scope="session")
def ner_sample(tmp_path_factory):
    """The English sample without its test file, which a run would build a second graph to score."""
    folder = tmp_path_factory.mktemp("sample") / "ner"
    return shutil.copytree(ROOT / "data/ner", folder, ignore=shutil.ignore_patterns("test.*"))


@pytest.fixture
def uncompiled(monkeypatch):
    """For tests of what happens around the step. XLA would take most of their time."""
    monkeypatch.setattr("tfbert.training.step._xla", lambda function: tf.function(function, autograph=False))


def small(name, family, folder):
    """A random tagger of one layer, with a real vocabulary."""
    tokenizer = tfbert.Tokenizer.from_pretrained(name)
    shape = dict(type_vocab_size=1, pad_id=1, positions="learned", labels=("O", "B-X", "I-X"), family=family)
    model = tfbert.BERT(1, 8, 2, 8, tokenizer.vocab_size, 3, **shape)
    model.head.bias.assign([0, 1, 0])
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@pytest.fixture(scope="session")
def small_roberta(made_once):
    return made_once("roberta", lambda folder: small("FacebookAI/roberta-base", "roberta", folder))


@pytest.fixture(scope="session")
def small_xlm_roberta(made_once):
    return made_once("xlm-roberta", lambda folder: small("FacebookAI/xlm-roberta-base", "xlm-roberta", folder))


def python(*arguments, **kwargs):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **kwargs)


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
