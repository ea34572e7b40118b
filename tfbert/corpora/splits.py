"""Train, dev and test sets: found in a folder by name, or held out of one file."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from tfbert.config import ReadOptions, TrainOptions
from tfbert.corpora import classes, ner, plain, qa
from tfbert.corpora.examples import Example, Unlabelled
from tfbert.errors import UserError, log

DEV_SHARE, MOST_DEV_GROUPS = 0.1, 5000
_NAMES = {
    "train": re.compile(r"(?<![a-z])train(ing)?(set|data)?(?![a-z])"),
    "dev": re.compile(r"(?<![a-z])(dev|devel|development|val|valid|validation|eval|testa)(set|data)?(?![a-z])"),
    "test": re.compile(r"(?<![a-z])test(b|ing)?(set|data)?(?![a-z])"),
}
_NOT_DATA = re.compile(r"(?i)^[.~]|^(readme|licen[cs]e|dataset_info)|(~|\.(md|py|sh|bak|zip|gz|log))$")
READERS: dict[str, Callable[[Path, ReadOptions], Any]] = {
    "ner": ner.read,
    "qa": qa.read,
    "classifier": classes.read,
    "mlm": plain.read,
}


@dataclass(frozen=True)
class Splits:
    train: Sequence[Any]
    dev: Sequence[Any]
    test: Sequence[Any]  # empty without a test file


def read(task: str, options: TrainOptions) -> Splits:
    paths = find(Path(options.data).expanduser())
    if options.eval_data:
        paths["dev"] = Path(options.eval_data).expanduser()
    sets = read_all(task, paths, options)
    for name, examples in sets.items():
        log.info(f"{name}: {len(examples):,} examples in {paths[name]} ({examples.format})")
    train, dev = (sets["train"], sets["dev"]) if "dev" in sets else hold_out(sets["train"], paths["train"])
    data = Splits(train[: options.limit], dev, sets.get("test", []))
    if problem := _nothing_to_learn(task, data):
        raise UserError(f"{paths['train']}: {problem}" + (f" Raise --limit={options.limit}." if options.limit else ""))
    return data


def _nothing_to_learn(task: str, data: Splits) -> str | None:
    if task == "ner" and not any(example.spans for example in data.train):
        return "the training examples hold no entity, so there is nothing to learn."
    if task == "qa" and not any(example.span for example in data.train):
        return "no training question has its answer in its context."
    if task == "classifier":
        labels = [{classes.key_of(example.label) for example in part} for part in (data.train, data.dev)]
        if len(labels[0]) < 2:
            return f"every training example has the label {data.train[0].label!r}, so there is nothing to learn."
        if not labels[0] & labels[1]:
            return "it shares no label with the dev set. Spell them alike, or name numbered ones with --labels."
    return None


def read_all(task: str, paths: dict[str, Path], options: ReadOptions) -> dict[str, Any]:
    if task not in READERS:
        raise UserError(f"There is no task {task!r}. Choose from: {', '.join(READERS)}.")
    options.check_task(task)
    sets: dict[str, Any] = {}
    for name, path in paths.items():
        try:
            sets[name] = READERS[task](path, options)
        except Unlabelled:
            if name != "test" or not sets:
                raise
            log.warning(f"{path} has no labels, so it is not scored.")
    return sets


def find(data: Path, need_train: bool = True) -> dict[str, Path]:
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
    others = [path for path in files if path not in found.values()]
    if "train" not in found and "dev" in found and len(others) == 1:
        found = {"train": others[0]} | found
    if "train" not in found and (need_train or not found):
        raise UserError(f"{data} has no file with 'train' in its name. Give the training file itself as --data.")
    return found


def hold_out(examples: Sequence[Example], path: Path) -> tuple[Sequence[Example], Sequence[Example]]:
    """A tenth of the groups as the dev set. It does not depend on --seed, so that runs can be compared."""
    numbers: dict[object, int] = {}
    groups = np.fromiter((numbers.setdefault(example.group, len(numbers)) for example in examples), int)
    if len(numbers) < 2:
        raise UserError(f"{path} is too small to hold out a dev set. Add examples, or give --eval_data.")
    count = min(max(1, round(DEV_SHARE * len(numbers))), MOST_DEV_GROUPS)
    held = np.isin(groups, random.Random(0).sample(range(len(numbers)), count))
    log.info(f"dev: {held.sum():,} examples held out of {path}")
    if isinstance(examples, plain.Passages):
        return examples[~held], examples[held]
    return list(compress(examples, ~held)), list(compress(examples, held))
