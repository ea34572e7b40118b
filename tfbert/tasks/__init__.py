"""One file's worth of decisions for each task. Everything else is written once, against `Task`."""

from tfbert.tasks.base import Task, Trainable
from tfbert.tasks.classification import Classifier
from tfbert.tasks.embedding import Embedder
from tfbert.tasks.mlm import MLM
from tfbert.tasks.ner import NER
from tfbert.tasks.qa import QA

TRAINABLE: dict[str, type[Trainable]] = {task.name: task for task in (NER, QA, Classifier, MLM)}
TASKS: dict[str, type[Task]] = {**TRAINABLE, Embedder.name: Embedder}
