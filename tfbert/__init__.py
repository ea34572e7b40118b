"""BERT on TensorFlow 2 and Keras 3: from a labelled file to a model in TF Serving."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfbert import layers
    from tfbert.corpora.qa import Answer
    from tfbert.corpora.spans import Entity
    from tfbert.errors import UserError
    from tfbert.inspection import inspect
    from tfbert.model import BERT
    from tfbert.predictor import Predictor, load
    from tfbert.tasks.classification import Classification
    from tfbert.text.tokenizer import Tokenizer
    from tfbert.training import train

__all__ = ["BERT", "Answer", "Classification", "Entity", "Predictor", "Tokenizer", "UserError"]
__all__ += ["inspect", "layers", "load", "train"]

# Imported on first use: TensorFlow takes seconds to load, and `--help` should not wait for it.
_HOMES = {
    "Answer": "corpora.qa",
    "BERT": "model",
    "Classification": "tasks.classification",
    "Entity": "corpora.spans",
    "Predictor": "predictor",
    "Tokenizer": "text.tokenizer",
    "UserError": "errors",
    "inspect": "inspection",
    "load": "predictor",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tfbert' has no attribute {name!r}")
    if name not in _HOMES:
        return importlib.import_module(f"tfbert.{name}")
    return getattr(importlib.import_module(f"tfbert.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
