import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf
from conftest import ROOT, TINY
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2, prediction_service_pb2_grpc

import tfbert
from tfbert import export
from tfbert.config import MAX_TEXT_CHARS

TEXTS = ["🎉 Maria Rossi [MASK] to the U.S. from Zürich.", "", "王芳在北京大学教书。", "\u200b", "We saw Oslo. " * 160]
ALLOWED_OPS = set(re.sub("#.*", "", (ROOT / "tests/serving_ops.txt").read_text()).split())
MODELS = {
    "ner": lambda get: tfbert.load(get("english_run")),
    "crf": lambda get: tfbert.load(get("chinese_run")),
    "qa": lambda get: tfbert.load(get("qa_run")),
    "classifier": lambda get: tfbert.load(get("classifier_run")),
    "mlm": lambda get: tfbert.load(get("mlm_run"), task="mlm"),
    "embedding": lambda get: tfbert.load(TINY),
    "roberta tagger": lambda get: tfbert.load(get("small_roberta")),
    "xlm-roberta tokens": lambda get: tfbert.load(get("small_xlm_roberta"), pooling="tokens"),
}


@pytest.fixture(scope="module", params=MODELS)
def exported(request, tmp_path_factory):
    model = MODELS[request.param](request.getfixturevalue)
    return model, model.export(tmp_path_factory.mktemp("serving"))


@pytest.fixture(scope="module")
def client():
    """One process for all exports, since TensorFlow takes seconds to import."""
    command = [sys.executable, ROOT / "tests/session_client.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(**request):
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def test_a_session_gives_what_predict_gives(client, exported):
    model, path = exported
    names = model.task.required_names
    good = [(question, text)[-len(names) :] for question in ("Who flew?", "", "Where " * 400) for text in TEXTS]
    bad = [[text] * len(names) for text in (b"\xff\xfe\xc3", b"a" * (MAX_TEXT_CHARS + 1))]
    encoded = [[text.encode() for text in strings] for strings in good]
    batches = encoded, encoded + bad, [[b""] * len(names)], []
    request = [{name: [row[i].hex() for row in rows] for i, name in enumerate(names)} for rows in batches]
    ids = [[model.task.tokenizer.cls_id, 9, 8], [5, -1, 10**9]]
    (clean, mixed, empty, nothing), from_ids = client(path=str(path), batches=request, ids=ids)

    expected = [row for row, _ in model._rows(good + [("",) * len(names)])]
    assert any(row.get("count", 1) for row in expected)
    for outputs, rows in (clean, expected[:-1]), (mixed, expected + expected[-1:]), (empty, expected[-1:]):
        for i, row in enumerate(rows[: len(good)]):
            for name, value in row.items():
                served = np.array(outputs[name][i])
                if "count" in row and served.ndim:
                    served, value = served[: row["count"]], value[: row["count"]]
                if served.dtype.kind == "U":
                    assert served.tolist() == np.vectorize(bytes.decode, [object])(value).tolist()
                elif served.size:
                    np.testing.assert_allclose(served, value, atol=1e-4, err_msg=name)
    assert mixed["too_long"] == [False] * (len(good) + 1) + [True] and nothing["too_long"] == []
    assert from_ids["valid"] == [True, False]
    np.testing.assert_allclose(from_ids["logits"][0], model.model(np.array(ids[:1]))[0], atol=1e-4)


def test_a_small_first_batch_gives_the_same_without_a_graph(exported):
    model = tfbert.Predictor(exported[0].model, exported[0].task)
    inputs = [("Who flew?", text)[-len(model.task.required_names) :] for text in TEXTS[:4]]
    for batch in inputs, inputs[1:2]:
        eager, traced = ([row for row, _ in rows] for rows in (model._rows(batch, once=True), exported[0]._rows(batch)))
        for ours, theirs in zip(eager, traced, strict=True):
            for name, value in theirs.items():
                if np.asarray(value).dtype.kind == "f":
                    np.testing.assert_allclose(ours[name], value, atol=1e-5, strict=True)
                else:
                    np.testing.assert_array_equal(ours[name], value, strict=True)
    assert model._serve.experimental_get_tracing_count() == 0


def test_one_copy_of_the_weights(exported):
    model, path = exported
    weights = sum(4 * np.prod(weight.shape) for weight in model.model.weights)
    assert weights < sum(file.stat().st_size for file in (path / "variables").iterdir()) < weights + 50_000
    assert (path / "saved_model.pb").stat().st_size < 4_000_000 + 60 * model.task.tokenizer.vocab_size


def test_only_ops_that_the_server_has(exported):
    (graph,) = saved_model_pb2.SavedModel.FromString((exported[1] / "saved_model.pb").read_bytes()).meta_graphs
    functions = graph.graph_def.library.function
    nodes = [*graph.graph_def.node, *(node for function in functions for node in function.node_def)]
    assert {node.op for node in nodes} - ALLOWED_OPS == set()
    assert not any(item.attr["_XlaMustCompile"].b for item in [*nodes, *functions])


def test_warm_up_requests_fit_the_signature(exported):
    path = exported[1]
    (graph,) = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs
    records = tf.data.TFRecordDataset(str(path / "assets.extra/tf_serving_warmup_requests")).as_numpy_iterator()
    requests = [prediction_log_pb2.PredictionLog.FromString(record).predict_log.request for record in records]
    assert len(requests) == 2
    for request in requests:
        wanted = graph.signature_def[request.model_spec.signature_name].inputs
        given = {name: (x.dtype, len(x.tensor_shape.dim)) for name, x in request.inputs.items()}
        assert wanted and given == {name: (x.dtype, len(x.tensor_shape.dim)) for name, x in wanted.items()}


@pytest.mark.parametrize("exported", ["ner"], indirect=True)
def test_the_manuals_grpc_client_gets_labels(exported, monkeypatch, capsys):
    served = tf.saved_model.load(exported[1])

    class StandIn(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            inputs = {name: tf.constant(tf.make_ndarray(x)) for name, x in request.inputs.items()}
            outputs = served.signatures["serving_default"](**inputs)
            return predict_pb2.PredictResponse(outputs={name: tf.make_tensor_proto(x) for name, x in outputs.items()})

    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(StandIn(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)
    before, after = code.split("localhost:8500")
    server.start()
    try:
        exec(f"{before}127.0.0.1:{port}{after}", {})
    finally:
        server.stop(None).wait()
    assert capsys.readouterr().out.endswith("[[b'PER' b'LOC']]\n")


@pytest.mark.parametrize("one_width", [False, True])
def test_one_long_text_widens_the_rows_of_short_ones_only_for_a_compiled_model(one_width):
    predictor, shapes = tfbert.load(TINY), []
    texts = ["We saw Oslo. " * count for count in (2, 1, 60, 3, 5, 4) + (1,) * 40]

    def watched(**rows):
        with tf.control_dependencies(
            [tf.numpy_function(lambda ids: shapes.append(ids.shape), [rows["token_ids"]], [])]
        ):
            return predictor.model(**rows)

    found = export.serving_function(watched, predictor.task, one_width=one_width)(tf.constant(texts))["embedding"]
    assert sorted(width for _, width in shapes) == ([242] if one_width else [6, 64, 242])
    np.testing.assert_allclose(found, [predictor.predict([text])[0] for text in texts], atol=1e-5)


def test_versions_count_up_and_are_float32_whatever_the_precision(english_run, tmp_path):
    (tmp_path / "9").mkdir()
    fast = tfbert.load(english_run, precision="bfloat16")
    assert fast.export(tmp_path) == tmp_path / "10"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["10", "9"]
    served = tf.saved_model.load(tmp_path / "10").signatures["serving_default"](text=tf.constant(TEXTS[:1]))
    (exact,), (rough,) = tfbert.load(english_run).predict(TEXTS[:1]), fast.predict(TEXTS[:1])
    assert served["scores"][0].numpy().tolist() == pytest.approx([e.score for e in exact], abs=1e-6)
    assert rough != exact and [e[:4] for e in rough] == [e[:4] for e in exact]


def test_other_peoples_folders_are_left_alone(english_run, write, tmp_path):
    write("mine", "thesis.tex")
    with pytest.raises(tfbert.UserError, match="other things than numbered exports"):
        tfbert.load(english_run).export(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
