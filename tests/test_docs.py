"""The commands of the manual, run in order. Training gets a tiny model and one epoch."""

import re
import shlex
from pathlib import Path

from conftest import ROOT

from tfbert.cli import main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands():
    """The arguments of each, and what is piped into it."""
    for page in PAGES:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
            for line in re.split(r"\n| && ", block):
                words, piped = (
                    shlex.split(re.sub(r"python train_(\w+)\.py", r"tfbert train \1", line.rstrip("\\"))),
                    None,
                )
                if "|" in words:
                    piped, words = words[1], words[3:]
                if words[:1] == ["tfbert"]:
                    yield words[1:], piped


def test_every_command_runs(micro, uncompiled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(ROOT / "data")
    found = list(commands())
    assert len(found) > 10
    for arguments, piped in found:
        if arguments[0] == "train":
            own_start = any(word.startswith("--model=runs/") for word in arguments)
            arguments += ["--epochs=1", "--limit=16"] + [f"--model={micro}"] * (not own_start)
        if piped:
            Path("piped.txt").write_text(piped)
            arguments.append("--input=piped.txt")
        assert main(arguments) == 0, arguments


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([\w./-]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
