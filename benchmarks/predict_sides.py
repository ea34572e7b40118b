"""The sides of `speed.py --work=predict`, in inputs a second: one at a time, in bulk, and as a long document.

tfbert goes from strings to finished results. A peer tokenises, sorts by length and computes logits; no more.
Its score comes from those logits through tfbert's decoding. That of embeddings is their cosine with float32's, in %.
"""

import functools
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import numpy as np

from tfbert.config import ReadOptions
from tfbert.corpora import splits

SST2 = ("classifier", "classification/sst2/dev.tsv")
TASKS = {  # the model, transformers' name for its head, the window, the reader and the file, and how many inputs
    "ner": ("dslim/bert-base-NER", "ForTokenClassification", 128, ("ner", "ner/conll2003/test.txt"), 256),
    "qa": (
        "distilbert/distilbert-base-cased-distilled-squad",
        "ForQuestionAnswering",
        384,
        ("qa", "qa/xquad/xquad.en.json"),
        64,
    ),
    "classifier": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "ForSequenceClassification",
        512,
        SST2,
        384,
    ),
    "embedding": ("sentence-transformers/all-MiniLM-L6-v2", "", 256, SST2, 768),
}
TASKS["held-out"] = (*TASKS["ner"][:3], ("ner", "ner/uner/en_pud-ud-test.iob2"), 192)  # nothing is tuned on it
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
Predict = Callable[[list[tuple[str, ...]]], object]
Forward = Callable[[dict[str, np.ndarray]], np.ndarray]


def draw(task: str, corpora: Path) -> list:
    *_, (reader, name), count = TASKS[task]
    return random.Random(0).sample(splits.READERS[reader](corpora / name, ReadOptions()), count)


def score(task: str, corpora: Path, predictor: Any) -> float:
    import tfbert

    examples = draw(task, corpora)
    if task != "embedding":
        return predictor.score(examples)[predictor.task.main_score]
    found, exact = (np.array(p.predict(e.text for e in examples)) for p in (predictor, tfbert.load(TASKS[task][0])))
    return 100 * float((found * exact).sum(1).mean())


def peer_score(task: str, corpora: Path, forward: Forward) -> float:
    import tensorflow as tf

    import tfbert

    own = tfbert.load(TASKS[task][0])
    outside = ThreadPool(1)  # TensorFlow's threads flush denormal numbers to zero, which breaks OpenVINO

    def run(token_ids: np.ndarray, sequence_ids: np.ndarray) -> np.ndarray:
        outputs = np.zeros((*token_ids.shape, own.task.output_size), np.float32)
        for number in np.unique(sequence_ids[sequence_ids > 0]):
            ids = token_ids[sequence_ids == number][None].astype(np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
            outputs[sequence_ids == number] = outside.apply(forward, [inputs])[0]
        return outputs

    def stand_in(token_ids: tf.Tensor, sequence_ids: tf.Tensor, picked: Any = None, **_: object) -> tf.Tensor:
        outputs = tf.numpy_function(run, [token_ids, sequence_ids], tf.float32)
        return tfbert.layers.pick(tf.ensure_shape(outputs, [None, None, own.task.output_size]), picked)

    return score(task, corpora, tfbert.Predictor(own.model, own.task, stand_in))


def timed(task: str, corpora: Path, predict: Predict) -> dict[str, float]:
    """Each workload runs once before it is timed."""
    inputs = [tuple(filter(None, example.inputs)) for example in draw(task, corpora)]
    document = (*inputs[0][:-1], " ".join(strings[-1] for strings in inputs)[:8000])

    def seconds(batch: list[tuple[str, ...]]) -> float:
        started = time.perf_counter()
        predict(batch)
        return time.perf_counter() - started

    for _ in range(2):
        single = statistics.median(seconds([strings]) for strings in inputs[:15])
        figures = {"one": 1 / single, "bulk": len(inputs) / seconds(inputs), "document": 1 / seconds([document])}
    if task == "embedding":
        del figures["document"]  # the checkpoint reads only its first window
    return figures


def as_served(predict: Predict) -> Predict:
    """32 unsorted inputs at a time, as a server gets them."""
    return lambda inputs: [predict(inputs[i : i + 32]) for i in range(0, len(inputs), 32)]


def prepare(task: str, corpora: Path, scratch: Path) -> None:
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    model, names = torch_model(task, attn_implementation="eager"), ["input_ids", "attention_mask"]

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            return joined(task, self.model(**dict(zip(names, inputs, strict=True))))

    example, axes = (torch.tensor([[5, 6, 7]] * 2), torch.tensor([[1, 1, 0]] * 2)), {0: "batch", 1: "length"}
    plain, fused = scratch / "plain.onnx", scratch / "float32.onnx"
    options = {"input_names": names, "dynamic_axes": dict.fromkeys(names, axes), "dynamo": False}
    torch.onnx.export(Logits().eval(), example, plain, **options)
    optimize_model(str(plain), "bert", opt_level=0).save_model_to_file(str(fused))
    quantize_dynamic(fused, scratch / "int8.onnx", extra_options={"DefaultTensorType": 1})
    command = [sys.executable, "-m", "tfbert", "export", f"--model={TASKS[task][0]}", f"--output={scratch / 'saved'}"]
    subprocess.run(command, check=True)


def torch_model(task: str, **options: object) -> Callable:
    import transformers

    return getattr(transformers, f"AutoModel{TASKS[task][1]}").from_pretrained(TASKS[task][0], **options).eval()


def joined(task: str, outputs: Any) -> Any:
    import torch

    return torch.stack(outputs[:2], -1) if task == "qa" else outputs[0]


def peer(task: str, corpora: Path, forward: Forward, served: bool = False) -> dict[str, Any]:
    import transformers

    name, _, window, *_ = TASKS[task]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    overlap = window // {"ner": 4, "held-out": 4, "qa": 3}.get(task, 8)  # as in tfbert
    batch_tokens = 128 if served else 512  # a request has few inputs of like length, so a large batch is padded more
    cut = {"truncation": "only_second" if task == "qa" else True, "max_length": window, "stride": overlap}

    def predict(inputs: list[tuple[str, ...]]) -> None:
        encoded = tokenizer(*map(list, zip(*inputs, strict=True)), return_overflowing_tokens=True, **cut)
        rows = sorted(encoded["input_ids"], key=len, reverse=True)
        while rows:
            size = max(1, batch_tokens // len(rows[0]))
            batch, rows = rows[:size], rows[size:]
            ids = np.array([row + [0] * (len(batch[0]) - len(row)) for row in batch])
            forward({"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64)})

    if served:
        return timed(task, corpora, as_served(predict))
    return timed(task, corpora, predict) | {"score": lambda: peer_score(task, corpora, forward)}


def pytorch(task: str, corpora: Path, scratch: Path) -> dict[str, float]:
    import torch

    model = torch_model(task, dtype=torch.bfloat16)

    @torch.inference_mode()
    def forward(inputs: dict[str, np.ndarray]) -> np.ndarray:
        return joined(task, model(**{name: torch.tensor(x) for name, x in inputs.items()})).float().numpy()

    return peer(task, corpora, forward)


def onnx_runtime(precision: str, task: str, corpora: Path, scratch: Path, served: bool = False) -> dict[str, float]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(scratch / f"{precision}.onnx", options)
    return peer(task, corpora, lambda inputs: session.run(None, inputs)[0], served)


def open_vino(task: str, corpora: Path, scratch: Path) -> dict[str, float]:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": THREADS}  # it chooses bfloat16 where the CPU has it
    model = openvino.Core().compile_model(scratch / "plain.onnx", "CPU", settings)
    return peer(task, corpora, lambda inputs: model(inputs)[0])


def library(precision: str, task: str, corpora: Path, scratch: Path) -> dict[str, float]:
    import tfbert

    predictor = tfbert.load(TASKS[task][0], precision=precision)
    return timed(task, corpora, predictor.predict) | {"score": lambda: score(task, corpora, predictor)}


def saved_model(task: str, corpora: Path, scratch: Path) -> dict[str, float]:
    """Through a session, as TF Serving runs it."""
    import tensorflow as tf
    import tensorflow_text  # noqa: F401 (registers the tokeniser ops)

    session = tf.compat.v1.Session(graph=tf.Graph())
    signature = tf.compat.v1.saved_model.load(session, ["serve"], str(scratch / "saved/1")).signature_def[
        "serving_default"
    ]
    names = [signature.inputs[name].name for name in (["question", "context"] if task == "qa" else ["text"])]
    fetches = [tensor.name for tensor in signature.outputs.values()]

    def predict(inputs: list[tuple[str, ...]]) -> None:
        session.run(fetches, dict(zip(names, zip(*inputs, strict=True), strict=True)))

    return timed(task, corpora, as_served(predict))


def cold(side: str, task: str, corpora: Path, scratch: Path) -> dict[str, float]:
    """A whole process, for one sentence."""
    name, text = TASKS[task][0], "Maria Rossi flew to Oslo."
    script = f"import transformers; print(transformers.pipeline(model={name!r})({text!r}))"
    if task in ("qa", "embedding"):  # these have no pipeline that does the same
        script = f"import transformers as t; x = t.AutoTokenizer.from_pretrained({name!r})([{text!r}]); "
        script += f"print(t.AutoModel{TASKS[task][1]}.from_pretrained({name!r})(**x.convert_to_tensors('pt'))[0])"
    arguments = ["-m", "tfbert", "predict", f"--model={name}"] if side == "tfbert" else ["-c", script]
    line = f'{{"question": "Who?", "context": "{text}"}}' if task == "qa" else text
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], input=line, text=True, check=True)
    return {"cold starts/min": 60 / (time.perf_counter() - started)}


SIDES = {
    "ONNX Runtime float32": functools.partial(onnx_runtime, "float32"),
    "tfbert float32": functools.partial(library, "float32"),
    "ONNX Runtime served": functools.partial(onnx_runtime, "float32", served=True),
    "tfbert SavedModel": saved_model,
    "PyTorch bfloat16": pytorch,
    "tfbert bfloat16": functools.partial(library, "bfloat16"),
    "ONNX Runtime int8": functools.partial(onnx_runtime, "int8"),
    "OpenVINO": open_vino,
    "tfbert int8": functools.partial(library, "int8"),
    "transformers script": functools.partial(cold, "transformers"),
    "tfbert predict": functools.partial(cold, "tfbert"),
}
MATCHES = [
    ("tfbert float32", ["ONNX Runtime float32"]),
    ("tfbert SavedModel", ["ONNX Runtime served"]),
    ("tfbert SavedModel", ["ONNX Runtime float32"]),
    ("tfbert bfloat16", ["PyTorch bfloat16"]),
    ("tfbert int8", ["ONNX Runtime int8", "OpenVINO"]),
    ("tfbert predict", ["transformers script"]),
]
