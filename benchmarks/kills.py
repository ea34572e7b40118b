"""Whether runs that are killed end with the weights of unbroken ones.

python benchmarks/kills.py
"""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KILLS = 20
COMMAND = [sys.executable, "-m", "tfbert", "train", "ner", f"--data={ROOT}/data/ner", "--epochs=12", "--nocrf"]
COMMAND += [f"--model={ROOT}/tests/format-1/model", "--checkpoint_seconds=0"]  # so that most of the time goes on saves


def start(output: Path, workers: int) -> list[subprocess.Popen]:
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(workers)]
    cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]}
    for server in servers:
        server.close()
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(workers)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return [
        subprocess.Popen([*COMMAND, f"--output={output}"], env=os.environ | {"TF_CONFIG": json.dumps(config)}, **quiet)
        for config in (configs if workers > 1 else [{}])
    ]


def weights(output: Path, workers: int, kills: int) -> bytes:
    """After that many kills of the last worker, each at a random moment once the run has got further."""
    rng, during_saves = random.Random(0), 0
    for _ in range(kills):
        before, processes = set(output.glob("checkpoints/[!.]*/")), start(output, workers)
        while set(output.glob("checkpoints/[!.]*/")) <= before and processes[0].poll() is None:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.4))
        if processes[0].poll() is not None:
            sys.exit("The run ended before it was killed.")
        for process in reversed(processes):
            process.kill()
            process.wait()
            time.sleep(workers - 1)  # the chief goes on alone for a moment
        during_saves += any(output.rglob(".partial-*"))
    if any([process.wait() for process in start(output, workers)]):
        sys.exit("The run failed.")
    if kills:
        print(f"{workers} worker(s), {kills} kill(s), {during_saves} with a save half written: ", end="")
    return (output / "model.safetensors").read_bytes()


if __name__ == "__main__":
    for workers, kills in (1, KILLS), (2, 1):
        with tempfile.TemporaryDirectory() as folder:
            same = weights(Path(folder, "whole"), workers, 0) == weights(Path(folder, "broken"), workers, kills)
            print("the same weights" if same else "OTHER WEIGHTS", flush=True)
