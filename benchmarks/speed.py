"""tfbert and its peers in turn, on this machine, each in a process of its own.

    python benchmarks/speed.py --corpora=DIR [--work=train] [--tasks=ner] [--runs=3]

It prints each side's speed, score and peak memory, then tfbert's lead over the fastest peer of the same number
format: the median over the runs, and the range.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import predict_sides
import race_sides
import train_sides
from absl import app, flags
from ratios import Figures, table

WORK = {"train": train_sides, "predict": predict_sides, "race": race_sides}
CORPORA = flags.DEFINE_string("corpora", None, "The folder of public corpora.", required=True)
CHOSEN = flags.DEFINE_list("work", list(WORK), "What to time.")
TASKS = flags.DEFINE_list("tasks", ["ner", "qa", "classifier", "embedding", "held-out"], "For which tasks.")
SKIP = flags.DEFINE_list("skip", [], "Sides to leave out, or prepare, which exports the models that some need.")
RUNS = flags.DEFINE_integer("runs", 3, "Of each side.")
SIDE = flags.DEFINE_string("side", None, "Run this side alone, and print its figures as JSON.")
SCRATCH = flags.DEFINE_string("scratch", None, "Where that side finds the exported models.")


def in_own_process(work: str, task: str, side: str, scratch: str) -> Figures:
    print(f"{work} {task}: {side} ...", end=" ", file=sys.stderr, flush=True)
    given = {"corpora": CORPORA.value, "work": work, "tasks": task, "side": side, "scratch": scratch}
    command = [sys.executable, __file__, *(f"--{name}={value}" for name, value in given.items())]
    done = subprocess.run(command, env=os.environ | {"CI": "true"}, capture_output=True, text=True)  # no telemetry
    if done.returncode:
        sys.exit(done.stderr)
    figures = done.stdout.splitlines()[-1]
    print(figures, file=sys.stderr)
    return json.loads(figures)


def compare(work: str, task: str) -> None:
    module = WORK[work]
    with tempfile.TemporaryDirectory() as scratch:
        if hasattr(module, "prepare") and "prepare" not in SKIP.value:
            in_own_process(work, task, "prepare", scratch)
        sides = [side for side in module.SIDES if side not in SKIP.value]
        runs = [{side: in_own_process(work, task, side, scratch) for side in sides} for _ in range(RUNS.value)]

    print(table(f"{work} {task}", runs, module.MATCHES), flush=True)


def main(_: list[str]) -> None:
    if SIDE.value:
        module = WORK[CHOSEN.value[0]]
        side = module.prepare if SIDE.value == "prepare" else module.SIDES[SIDE.value]
        figures = side(TASKS.value[0], Path(CORPORA.value), Path(SCRATCH.value)) or {}
        peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        # A score comes as a function, so that working it out does not count as the side's memory.
        figures = {name: figure() if callable(figure) else figure for name, figure in figures.items()}
        print("\n" + json.dumps(figures | {"GB": round(peak * (1 if sys.platform == "darwin" else 1024) / 1e9, 1)}))
        return
    for work in CHOSEN.value:
        for task in TASKS.value:
            if task in WORK[work].TASKS:
                compare(work, task)


if __name__ == "__main__":
    app.run(main)
