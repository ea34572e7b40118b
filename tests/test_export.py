import json
import re
import subprocess
import sys

import pytest
import tensorflow as tf
from conftest import ROOT
from tensorflow.core.protobuf import saved_model_pb2

import tfbert
from tfbert.config import MAX_TEXT_CHARS

TEXTS = ["🎉 Maria Rossi flew to the U.S. from Zürich.", "", "王芳在北京大学教书。", "\u200b", "We saw Oslo. " * 60]
ALLOWED_OPS = set(re.sub("#.*", "", (ROOT / "tests/serving_ops.txt").read_text()).split())


@pytest.fixture(scope="module", params=["english_run", "chinese_run", "dslim"])
def exported(request, tmp_path_factory):
    source = request.getfixturevalue(request.param)
    tagger = source if request.param == "dslim" else tfbert.load(source)
    return tagger, tagger.export(tmp_path_factory.mktemp("serving"))


def test_a_session_gives_what_predict_gives(exported):
    tagger, path = exported
    good = [text.encode() for text in TEXTS]
    bad = [b"\xff\xfe\xc3", b"a" * (MAX_TEXT_CHARS + 1)]
    request = json.dumps([[text.hex() for text in batch] for batch in (good, good + bad, [b""], [])])
    command = [sys.executable, ROOT / "tests/session_client.py", path]
    done = subprocess.run(command, input=request, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    clean, mixed, empty, nothing = json.loads(done.stdout)

    expected = [[(e.label, e.start, e.end, pytest.approx(e.score, abs=1e-5)) for e in r] for r in tagger.predict(TEXTS)]
    assert any(expected)
    for outputs, rows in (clean, expected), (mixed, expected + [[], []]), (empty, [[]]), (nothing, []):
        columns = zip(*(outputs[name] for name in ("count", "labels", "starts", "ends", "scores")), strict=True)
        assert [list(zip(*row, strict=True))[:count] for count, *row in columns] == rows
    assert mixed["too_long"] == [False] * 6 + [True]


def test_one_copy_of_the_weights(exported):
    tagger, path = exported
    weights = 4 * tagger.model.count_params()
    assert weights < sum(file.stat().st_size for file in (path / "variables").iterdir()) < weights + 50_000
    assert (path / "saved_model.pb").stat().st_size < 6_000_000


def test_only_ops_that_the_server_has(exported):
    (graph,) = saved_model_pb2.SavedModel.FromString((exported[1] / "saved_model.pb").read_bytes()).meta_graphs
    functions = graph.graph_def.library.function
    nodes = [*graph.graph_def.node, *(node for function in functions for node in function.node_def)]
    assert {node.op for node in nodes} - ALLOWED_OPS == set()
    assert not any(item.attr["_XlaMustCompile"].b for item in [*nodes, *functions])


def test_versions_count_up_and_are_float32_whatever_the_precision(english_run, tmp_path):
    (tmp_path / "9").mkdir()
    fast = tfbert.load(english_run, precision="bfloat16")
    assert fast.export(tmp_path) == tmp_path / "10"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["10", "9"]
    served = tf.saved_model.load(tmp_path / "10").signatures["serving_default"](text=tf.constant(TEXTS[:1]))
    (exact,), (rough,) = tfbert.load(english_run).predict(TEXTS[:1]), fast.predict(TEXTS[:1])
    assert served["scores"][0].numpy().tolist() == pytest.approx([e.score for e in exact], abs=1e-6)
    assert rough != exact and [e[:4] for e in rough] == [e[:4] for e in exact]
