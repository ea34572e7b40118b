"""Imports point down this list only."""

import ast

import pytest
from conftest import ROOT

LEVELS = [
    {"__main__"},
    {"cli"},
    {"inspection", "outputs"},
    {"training"},
    {"predictor"},
    {"export", "accelerated", "litert"},
    {"tasks"},
    {"model", "pretrained"},
    {"layers", "kernels", "text", "hardware"},
    {"corpora", "metrics", "config", "folders", "scripts", "errors", "process", "display"},  # no TensorFlow
]
FILES = [path for path in sorted((ROOT / "tfbert").rglob("*.py")) if path != ROOT / "tfbert/__init__.py"]


def level(name):
    (found,) = (i for i, names in enumerate(LEVELS) if name in names)
    return found


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(ROOT)))
def test_imports(path):
    own = level(path.relative_to(ROOT / "tfbert").parts[0].removesuffix(".py"))
    forbidden = {"torch", "transformers", "seqeval", "keras_hub"}
    if own == len(LEVELS) - 1:
        forbidden |= {"tensorflow", "tensorflow_text", "keras"}
    for package, *rest in imports(path):
        assert package not in forbidden
        assert package != "tfbert" or level(rest[0]) >= own, f"imports tfbert.{rest[0]}"
