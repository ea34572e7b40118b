"""Model folders: finding one by name, and tfbert's own settings beside the Hugging Face files."""

import functools
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import disable_progress_bars

from tfbert.errors import UserError

FORMAT_VERSION = 1
CONFIG, WEIGHTS, SETTINGS, METRICS = "config.json", "model.safetensors", "tfbert.json", "metrics.json"
WORDPIECE, SENTENCEPIECE = "vocab.txt", "spiece.model"
TOKENIZER, TOKENIZER_CONFIG, ADDED_TOKENS = "tokenizer.json", "tokenizer_config.json", "added_tokens.json"
_VOCABULARY = (WORDPIECE, SENTENCEPIECE, TOKENIZER, TOKENIZER_CONFIG, ADDED_TOKENS)


def find(name: str | Path, weights: bool = False) -> Path:
    """The folder of a model: `name` itself, or its copy in the Hugging Face cache, downloaded when it is not there."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if folder.exists():
        raise UserError(f"{name} is a file. Give the folder that holds {CONFIG} and {WEIGHTS}.")
    return _download(str(name), weights)


@functools.cache
def _download(name: str, weights: bool) -> Path:
    files = [CONFIG, SETTINGS, *_VOCABULARY]
    try:
        if weights:
            files += [WEIGHTS, "model-*-of-*.safetensors", f"{WEIGHTS}.index.json"]
            if ((folder := _download(name, False)) / WEIGHTS).exists():
                return folder
        with nullcontext() if weights else disable_progress_bars():
            return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))
    except hub_errors.GatedRepoError:
        raise UserError(f"{name} is gated. Accept its terms on huggingface.co, then run `hf auth login`.") from None
    except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError):
        raise UserError(
            f"{name} is neither a folder nor a model on huggingface.co. Check the name; if the model is private, "
            "run `hf auth login`."
        ) from None
    except (hub_errors.LocalEntryNotFoundError, hub_errors.HfHubHTTPError):
        raise UserError(
            f"{name} is neither a folder nor a model in the cache, and huggingface.co did not deliver it. "
            "Check the name and the connection."
        ) from None


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file; empty if there is no such file."""
    if not path.exists():
        return {}
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}. Copy or download it again.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} is damaged: it should hold a JSON object. Copy or download it again.")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")


def read_settings(folder: Path) -> dict[str, Any]:
    """What tfbert stored with a model; empty for a model that was trained elsewhere."""
    settings = read_json(folder / SETTINGS)
    if settings.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(
            f"{folder} was written by a newer tfbert (format {settings['format_version']}). Upgrade tfbert."
        )
    return settings


def write_settings(folder: Path, settings: dict[str, Any]) -> None:
    write_json(folder / SETTINGS, {"format_version": FORMAT_VERSION} | settings)


def check_output(folder: Path, overwrite: bool) -> None:
    """Make sure that writing a model to `folder` loses nothing unasked."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. Choose a folder for --output.")
    if (folder / SETTINGS).exists():
        if not overwrite:
            raise UserError(f"{folder} already holds a model. Choose another --output, or add --overwrite.")
    elif folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UserError(f"{folder} holds files that tfbert did not write. Choose a new or empty folder for --output.")


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden folder inside `folder`, from which finished work can be renamed into place."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as stage:
        yield Path(stage)


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Where to write a model's files. They replace the model in `folder` only once all are complete."""
    with staging(folder) as stage:
        yield stage
        written = {path.name for path in stage.iterdir()}
        for name in written:
            os.replace(stage / name, folder / name)
    for name in {*_VOCABULARY, METRICS} - written:  # they belonged to the model that was replaced
        (folder / name).unlink(missing_ok=True)
