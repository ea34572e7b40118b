"""Train, dev and test sets: found in a folder by name, or held out of one file."""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from tfbert.config import ReadOptions, TrainOptions
from tfbert.corpora import ner, qa
from tfbert.errors import UserError, log

T = TypeVar("T")

DEV_SHARE = 0.1
_NAMES = {
    "train": re.compile(r"(?<![a-z])train(ing)?(set|data)?(?![a-z])"),
    "dev": re.compile(r"(?<![a-z])(dev|devel|development|val|valid|validation|eval|testa)(set|data)?(?![a-z])"),
    "test": re.compile(r"(?<![a-z])test(b|ing)?(set|data)?(?![a-z])"),
}
_NOT_DATA = re.compile(r"(?i)^[.~]|^(readme|licen[cs]e)|(~|\.(md|py|sh|bak|zip|gz|log))$")


class Example(Protocol):
    @property
    def inputs(self) -> tuple[str, ...]:
        """The strings that the model reads."""

    @property
    def group(self) -> object:
        """Examples of one group stay on one side of a split."""


READERS: dict[str, Callable[[Path, ReadOptions], Sequence[Example]]] = {"ner": ner.read, "qa": qa.read}


@dataclass(frozen=True)
class Splits:
    train: Sequence[Any]
    dev: Sequence[Any]
    test: Sequence[Any]  # empty without a test file


def read(task: str, options: TrainOptions) -> Splits:
    if task not in READERS:
        raise UserError(f"There is no task {task!r}. Choose from: {', '.join(READERS)}.")
    options.check_task(task)
    paths = find(Path(options.data).expanduser())
    if options.eval_data:
        paths["dev"] = Path(options.eval_data).expanduser()
    sets = {name: READERS[task](path, options) for name, path in paths.items()}
    for name, path in paths.items():
        log.info(f"{name}: {len(sets[name]):,} examples in {path}")
    train, dev = (sets["train"], sets["dev"]) if "dev" in sets else hold_out(sets["train"], paths["train"])
    return Splits(train[: options.limit], dev, sets.get("test", []))


def find(data: Path) -> dict[str, Path]:
    """The file for "train", and for "dev" and "test" where there is one."""
    if not data.is_dir():
        return {"train": data}
    files = sorted(path for path in data.iterdir() if path.is_file() and not _NOT_DATA.search(path.name))
    if len(files) == 1:
        return {"train": files[0]}
    found: dict[str, Path] = {}
    for split, pattern in _NAMES.items():
        matches = [path for path in files if pattern.search(path.name.lower())]
        if len(matches) > 1 or set(matches) & set(found.values()):
            raise UserError(
                f"{data}: cannot tell which is the {split} file from the names {', '.join(p.name for p in matches)}. "
                "Rename them, or give the files with --data and --eval_data."
            )
        if matches:
            found[split] = matches[0]
    if "train" not in found:
        raise UserError(f"{data} has no file with 'train' in its name. Give the training file itself as --data.")
    return found


def hold_out(examples: Sequence[Example], path: Path) -> tuple[list[Example], list[Example]]:
    """A tenth of the groups as the dev set. It does not depend on --seed, so that runs can be compared."""
    groups = list(dict.fromkeys(example.group for example in examples))
    if len(groups) < 2:
        raise UserError(f"{path} is too small to hold out a dev set. Add examples, or give --eval_data.")
    held = set(random.Random(0).sample(groups, max(1, round(DEV_SHARE * len(groups)))))
    dev = [example for example in examples if example.group in held]
    log.info(f"dev: {len(dev):,} examples held out of {path}")
    return [example for example in examples if example.group not in held], dev


def _size(example: Any) -> int:
    return sum(map(len, example.inputs))


def batches(items: Iterable[T], chars: int = 500_000, size: Callable[[T], int] = _size) -> Iterator[list[T]]:
    """Consecutive items, about `chars` characters at a time, so that memory does not grow with their number."""
    batch: list[T] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size(item) + 16  # an empty text is not free
        if total >= chars:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
