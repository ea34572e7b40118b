"""One file's worth of decisions for each task. Everything else is written once, against `Task`."""

from tfbert.tasks.base import Task
from tfbert.tasks.ner import NER
from tfbert.tasks.qa import QA

TASKS: dict[str, type[Task]] = {task.name: task for task in [NER, QA]}
