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


PAIRS = [(question, text) for question in ("Who flew?", "", "Where " * 400) for text in TEXTS]


@pytest.fixture(scope="module", params=["english_run", "chinese_run", "dslim", "qa_run", "squad"])
def exported(request, tmp_path_factory):
    source = request.getfixturevalue(request.param)
    model = source if isinstance(source, tfbert.Predictor) else tfbert.load(source)
    return model, model.export(tmp_path_factory.mktemp("serving"))


def test_a_session_gives_what_predict_gives(exported):
    model, path = exported
    names = model.task.input_names
    if model.task.name == "ner":
        inputs, first_column = [(text,) for text in TEXTS], "labels"
        expected = [[(e.label, e.start, e.end, e.score) for e in found] for found in model.predict(inputs)]
    else:
        inputs, first_column = PAIRS, "answers"
        expected = model.predict(inputs, top_k=3)
    assert any(expected)
    expected = [[(*item[:3], pytest.approx(item[3], abs=1e-4)) for item in found] for found in expected]

    good = [[text.encode() for text in strings] for strings in inputs]
    bad = [[text] * len(names) for text in (b"\xff\xfe\xc3", b"a" * (MAX_TEXT_CHARS + 1))]
    batches = good, good + bad, [[b""] * len(names)], []
    request = json.dumps([{name: [row[i].hex() for row in rows] for i, name in enumerate(names)} for rows in batches])
    command = [sys.executable, ROOT / "tests/session_client.py", path]
    done = subprocess.run(command, input=request, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    clean, mixed, empty, nothing = json.loads(done.stdout)

    most = 3 if model.task.name == "qa" else None
    for outputs, rows in (clean, expected), (mixed, expected + [[], []]), (empty, [[]]), (nothing, []):
        columns = zip(*(outputs[name] for name in ("count", first_column, "starts", "ends", "scores")), strict=True)
        assert [list(zip(*row, strict=True))[:count][:most] for count, *row in columns] == rows
    assert mixed["too_long"] == [False] * (len(good) + 1) + [True]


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
