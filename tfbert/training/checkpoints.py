"""A run's folder while it is unfinished: its lock, what it was asked to do, and the checkpoint to go on from."""

import fcntl
import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfbert import folders, hardware
from tfbert.config import TrainOptions
from tfbert.corpora.splits import Splits
from tfbert.errors import UserError

LEAST_SECONDS, MOST_COST = 120, 0.02  # between checkpoints, and the share of the time that they may take
# These change neither the examples nor what is learned from them, or the examples are compared instead.
_FREE_OPTIONS = ("output", "overwrite", "accumulate", "recompute", "checkpoint_seconds", "data", "eval_data")
_STATE, _TENSORS = "state.json", "tensors"


@dataclass
class State:
    """How far a run has come. The order of the data and the dropout follow from these numbers."""

    metrics: dict[str, Any]
    epoch: int = 0
    step: int = 0  # within the epoch
    losses: list[float] = field(default_factory=list)  # of every step
    merits: list[float] = field(default_factory=list)  # of the ensemble's snapshots


def identity(task: str, data: Splits, options: TrainOptions) -> dict[str, str]:
    """What must be the same for a run to go on."""
    found = {"the task": task}
    for name in "train", "dev":
        digest = hashlib.sha256()
        for example in getattr(data, name):
            digest.update(ascii((example.inputs, example.drawing())).encode())
        found[f"the {name} set"] = f"{len(getattr(data, name)):,} examples with the digest {digest.hexdigest()[:12]}"
    return found | {f"--{name}": str(value) for name, value in asdict(options).items() if name not in _FREE_OPTIONS}


class RunFolder:
    """Only the chief locks and writes it. Other workers read the checkpoint."""

    def __init__(self, path: Path, identity: dict[str, str], options: TrainOptions) -> None:
        self.path, self.writes, self._options = path, hardware.is_chief(), options
        self._mark = path / folders.RUN_MARK
        self._lock, self._saved_at, self._cost = -1, time.monotonic(), 0.0
        if path.is_file():
            folders.check_output(path, options.overwrite)
        try:
            if self.writes:
                self._take_lock()
            self._claim(identity)
        except BaseException:
            self.close()
            raise

    def _take_lock(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the system frees it, however the process ends
        except BlockingIOError:
            raise UserError(
                f"Another process is training in {self.path}. Stop it, or choose another --output."
            ) from None

    def _claim(self, identity: dict[str, str]) -> None:
        try:
            mark = folders.read_versioned(self._mark)
        except UserError:
            if not self._options.overwrite:
                raise
            mark = {}
        before = mark.get("identity", {})
        if before:
            before = dict.fromkeys(identity, str(None)) | before  # a flag that is newer than the run was not given
        changed = [name for name in before if identity.get(name) != before[name]]
        self.resumes = bool(before) and not changed
        if changed and self._checkpoints() and not self._options.overwrite:
            differences = "; ".join(f"{name} was {before[name]}, and is now {identity.get(name)}" for name in changed)
            raise UserError(
                f"{self.path} holds an unfinished run that differs from this one: {differences}. Undo that to go on "
                "with it, choose another --output, or add --overwrite to start again."
            )
        if not self.resumes:
            folders.check_output(self.path, self._options.overwrite)
        self.id = mark["id"] if self.resumes else uuid.uuid4().hex
        if not self.writes:
            return
        folders.finish_replacing(self.path)
        for leftover in [*self.path.glob(f"{folders.PARTIAL}*"), *self._mark.parent.glob(f"{folders.PARTIAL}*")]:
            shutil.rmtree(leftover, ignore_errors=True)
        if not self.resumes:
            self.clear()
            with folders.writing(self._mark) as path:
                folders.write_versioned(path, {"id": self.id, "identity": identity})
            if not (ignore := self.path / ".gitignore").exists():  # git and `hf upload` both obey it
                ignore.write_text(f"# The report quotes the dev set.\n{folders.REPORT}\ncheckpoints/\ntensorboard/\n")

    def _checkpoints(self) -> list[Path]:
        return sorted(self._mark.parent.glob("epoch-*-step-*"))

    def due(self) -> bool:
        wait = self._options.checkpoint_seconds
        return time.monotonic() - self._saved_at >= (
            max(LEAST_SECONDS, self._cost / MOST_COST) if wait is None else wait
        )

    def save(self, state: State, tensors: dict[str, Any]) -> None:
        started, target = time.monotonic(), self._mark.parent / f"epoch-{state.epoch:06}-step-{state.step:010}"
        if self.writes and not target.exists():
            with folders.staging(self._mark.parent) as stage, hardware.file_errors(self.path):
                kinds = {name: tf.as_dtype(tensor.dtype).name for name, tensor in tensors.items()}
                folders.write_versioned(stage / _STATE, {"state": asdict(state), "tensors": kinds})
                tf.raw_ops.SaveV2(  # which, unlike safetensors, copies nothing and stores checksums
                    prefix=str(stage / _TENSORS),
                    tensor_names=list(tensors),
                    shape_and_slices=[""] * len(tensors),
                    tensors=[tf.convert_to_tensor(tensor) for tensor in tensors.values()],
                )
                folders.publish(stage, target)
            self.clear(keep=1)
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - started

    def state(self) -> State | None:
        """That of the checkpoint to go on from, if there is one."""
        if not self.resumes or not self._checkpoints():
            return None
        with self._reading() as (_, content):
            return State(**content["state"])

    def restore(self, variables: dict[str, tf.Variable]) -> dict[str, np.ndarray]:
        """Set the `variables` from that checkpoint. Returns its other tensors."""
        others = {}
        with self._reading() as (path, content):
            for name, kind in (dict.fromkeys(variables) | content["tensors"]).items():
                (tensor,) = tf.raw_ops.RestoreV2(
                    prefix=str(path / _TENSORS), tensor_names=[name], shape_and_slices=[""], dtypes=[kind]
                )
                if name in variables:
                    variables[name].assign(tensor)
                else:
                    others[name] = tensor.numpy()
        return others

    @contextmanager
    def _reading(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        path = self._checkpoints()[-1]
        content = folders.read_versioned(path / _STATE)
        try:
            yield path, content
        except tf.errors.OpError, KeyError, TypeError, ValueError:
            raise UserError(f"The checkpoint {path} is damaged. Delete it to start the run again.") from None

    def clear(self, keep: int = 0) -> None:
        """Remove all but the last `keep` checkpoints."""
        for path in self._checkpoints()[: -keep or None] if self.writes else []:
            with folders.staging(self._mark.parent) as stage:
                path.rename(stage / path.name)  # so that a kill never leaves half of one under its name

    def finish(self) -> None:
        if self.writes:
            self.clear()
            self._mark.unlink()
            if not any(self._mark.parent.iterdir()):
                self._mark.parent.rmdir()

    def close(self) -> None:
        if self._lock >= 0:
            os.close(self._lock)
            self._lock = -1
