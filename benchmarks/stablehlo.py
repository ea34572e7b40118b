"""Training speed on a GPU machine that has JAX and PyTorch, but no TensorFlow. With TensorFlow, run speed.py there.

    python benchmarks/stablehlo.py write --corpora=DIR --folder=steps    # where TensorFlow is
    python benchmarks/stablehlo.py run --folder=steps                    # where the GPU is

The compiled train step is a portable XLA program. `write` stores it with its batches and its first losses on this
machine; `run` checks those losses under JAX, then times it in turn with transformers. Both sides have random weights,
which keeps the folder small. It holds pieces of the corpora.
"""

import gzip
import json
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import train_sides
from absl import app, flags
from ratios import table

CORPORA = flags.DEFINE_string("corpora", None, "The folder of public corpora, for write.")
FOLDER = flags.DEFINE_string("folder", None, "Where the steps are stored.", required=True)
MODEL = flags.DEFINE_string("model", train_sides.MODEL, "Whose sizes and tokeniser, for write.")
TASKS = flags.DEFINE_list("tasks", list(train_sides.TASKS), "For which tasks.")
RUNS = flags.DEFINE_integer("runs", 5, "Of each side.")
CHECKED_STEPS = 3
TOLERANCE = 0.02  # of a loss; devices round bfloat16 at different points
OURS = "tfbert as StableHLO"
_epoch: Callable[[], int]  # of the side that this process serves


def first_values(matrices: list, stored: dict) -> list[np.ndarray]:
    """For each variable: random numbers for a matrix of the model, zeros for one of Adam, else what is stored."""
    rng = np.random.default_rng(0)
    return [
        stored[f"variable {i}"]
        if shape is None
        else (0.02 * rng.standard_normal(shape, np.float32) if drawn else np.zeros(shape, np.float32))
        for i, (shape, drawn) in enumerate(matrices)
    ]


def write(task: str, corpora: Path, folder: Path) -> None:
    import tensorflow as tf
    import transformers

    step, epoch = train_sides.tfbert_step(task, corpora, "bfloat16")
    batches = list(epoch())

    def arguments(number: int) -> tuple:
        return tf.nest.map_structure(tf.constant, (batches[number], np.int64(number), np.float32(0.2), np.float32(0)))

    # The program takes the step's own arguments, then the variables; it returns the loss, then the variables.
    function = step.compiled.get_concrete_function(*arguments(0))
    by_handle = {variable.handle.ref(): variable for variable in function.variables}
    variables = [by_handle[handle.ref()] for handle in function.captured_inputs]
    weights = {weight.value.ref() for weight in step.model.weights}
    matrices = [(v.shape.as_list() if v.shape.rank == 2 else None, v.ref() in weights) for v in variables]
    stored = {f"variable {i}": v.numpy() for i, v in enumerate(variables) if v.shape.rank != 2}
    for variable, value in zip(variables, first_values(matrices, stored), strict=True):
        variable.assign(value)
    columns = zip(*(tf.nest.flatten(arguments(number)) for number in range(len(batches))), strict=True)
    stored |= {f"argument {i}": np.stack(column) for i, column in enumerate(columns)}

    folder.mkdir(parents=True, exist_ok=True)
    text = step.compiled.experimental_get_compiler_ir(*arguments(0))(stage="stablehlo")
    (folder / "step.mlir.gz").write_bytes(gzip.compress(text.encode(), 1))
    np.savez_compressed(folder / "arrays.npz", **stored)
    notes = {
        "matrices": matrices,
        "losses": [float(step.compiled(*arguments(number))) for number in range(CHECKED_STEPS)],
        "tokens": sum(int(np.count_nonzero(batch["sequence_ids"])) for batch in batches),
        "rows": train_sides.peer_rows(task, corpora),
    }
    (folder / "notes.json").write_text(json.dumps(notes))
    transformers.AutoConfig.from_pretrained(train_sides.MODEL).save_pretrained(folder)


def our_epoch(folder: Path, notes: dict) -> Callable[[], int]:
    os.environ |= {"JAX_ENABLE_X64": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    # What TensorFlow sets for a run of tfbert, which asks for determinism. XLA_FLAGS can overrule it.
    os.environ["XLA_FLAGS"] = "--xla_gpu_deterministic_ops=true " + os.environ.get("XLA_FLAGS", "")
    import jax
    from jax.extend.backend import get_backend, get_compile_options

    stored = dict(np.load(folder / "arrays.npz"))
    steps = list(zip(*(array for name, array in stored.items() if name.startswith("argument")), strict=True))
    text = gzip.decompress((folder / "step.mlir.gz").read_bytes()).decode()
    program = get_backend().compile_and_load(text, jax.devices()[:1], get_compile_options(1, 1))
    state = jax.device_put(first_values(notes["matrices"], stored))

    def step(arguments: tuple) -> float:
        loss, *state[:] = program.execute([*jax.device_put(arguments), *state])
        return float(loss)  # the real loop waits for each loss too

    losses = list(map(step, steps[: len(notes["losses"])]))
    print(f"{folder.name} on {jax.devices()[0].device_kind}: losses {losses}, written with {notes['losses']}")
    np.testing.assert_allclose(losses, notes["losses"], rtol=TOLERANCE)

    def epoch() -> int:
        assert np.isfinite(list(map(step, steps))).all()
        return notes["tokens"]

    return epoch


def warm_up(task: str, side: str, folder: Path) -> None:
    global _epoch
    notes = json.loads((folder / "notes.json").read_text())
    if side == OURS:
        _epoch = our_epoch(folder, notes)
    else:
        kind = train_sides.peer_class(task)
        model = kind(kind.config_class.from_pretrained(folder))
        _epoch = train_sides.tuned_epoch(model, notes["rows"], task, train_sides.TUNED[side])


def timed() -> dict[str, float]:
    return {"tokens/s": train_sides.speed(_epoch)}


def run(tasks: list[str], folder: Path) -> None:
    """A process for each side. All compile at once; then one runs at a time."""
    sides, spawn = [*train_sides.TUNED, OURS], multiprocessing.get_context("spawn")
    pools = {(task, side): ProcessPoolExecutor(1, spawn) for task in tasks for side in sides}
    for warming in [pool.submit(warm_up, task, side, folder / task) for (task, side), pool in pools.items()]:
        warming.result()
    for task in tasks:
        runs = [{side: pools[task, side].submit(timed).result() for side in sides} for _ in range(RUNS.value)]
        print(table(f"train {task}", runs, [(OURS, sides[:-1])]), flush=True)


def main(argv: list[str]) -> None:
    if argv[1:] == ["run"]:
        run(TASKS.value, Path(FOLDER.value))
    elif argv[1:] == ["write"] and CORPORA.value:
        train_sides.MODEL = MODEL.value
        for task in TASKS.value:
            write(task, Path(CORPORA.value), Path(FOLDER.value, task))
    else:
        raise app.UsageError("Give write and --corpora, or run.")


if __name__ == "__main__":
    app.run(main)
