"""Generated odd strings through exports: in batches from 8 threads at once, and then each alone.

python benchmarks/odd_strings.py 10000 serving/ner/1 serving/qa/1

It needs only tensorflow and tensorflow-text, and prints a digest of the results, to compare between their versions.
"""

import hashlib
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401 (registers the tokeniser ops)

COUNT, BATCH = int(sys.argv[1]), 50
PARTS = [text.encode() for text in [*" \t\n\x00\x1b\u200b\u0301\u202e\ufeff\ufffe🎉中'.#ﷺİ", "[MASK]", "Oslo ", "ß"]]
PARTS += [b"\xff", b"\xc3", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]


def odd_string(rng: random.Random) -> bytes:
    if rng.random() < 0.01:
        return rng.choice([b"a", b"\xcc\x81", b"\xff"]) * 3000  # one endless word
    return b"".join(rng.choice(PARTS) if rng.random() < 0.8 else rng.randbytes(3) for _ in range(rng.randrange(8)))


def same(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and (np.allclose(a, b, atol=1e-3) if a.dtype.kind == "f" else np.array_equal(a, b))


def check(path: str) -> None:
    session = tf.compat.v1.Session(graph=tf.Graph())
    signature = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def["serving_default"]
    names, rng = sorted(tensor.name for tensor in signature.inputs.values()), random.Random(0)
    inputs = [[odd_string(rng) for _ in names] for _ in range(COUNT)]

    def run(batch: list[list[bytes]]) -> list[dict[str, np.ndarray]]:
        feed = {name: np.array(column, object) for name, column in zip(names, zip(*batch, strict=True), strict=True)}
        outputs = session.run({name: tensor.name for name, tensor in signature.outputs.items()}, feed)
        counts = outputs.get("count", [None] * len(batch))
        return [
            {name: x[i, :count] if x.ndim > 1 else x[i : i + 1] for name, x in sorted(outputs.items())}
            for i, count in enumerate(counts)
        ]

    with ThreadPoolExecutor(8) as pool:
        together = [
            row for rows in pool.map(run, (inputs[i : i + BATCH] for i in range(0, COUNT, BATCH))) for row in rows
        ]
        alone = [row for (row,) in pool.map(run, ([strings] for strings in inputs))]
    differ = [i for i, (a, b) in enumerate(zip(together, alone, strict=True)) if not all(same(a[k], b[k]) for k in a)]
    exact = repr([x.tolist() for row in alone for x in row.values() if x.dtype.kind != "f"])
    total = sum(np.abs(x).sum(dtype=float) for row in alone for x in row.values() if x.dtype.kind == "f")
    print(f"{path}: {len(differ)} of {COUNT:,} differ; {hashlib.sha256(exact.encode()).hexdigest()[:8]} {total:.6g}")
    for i in differ[:2]:
        print(f"  {inputs[i]!r:.200}: {together[i]!r:.600} against {alone[i]!r:.600}")


if __name__ == "__main__":
    for path in sys.argv[2:]:
        check(path)
