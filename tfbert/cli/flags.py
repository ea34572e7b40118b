"""absl flags, made from the fields of a dataclass of options."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, get_args

from absl import flags

from tfbert.errors import UserError

_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}
_DEFINE: dict[Any, Callable] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


@dataclass(frozen=True)
class Command:
    usage: str  # its name, and one word for each argument that is not a flag
    summary: str
    options: type[Any]
    run: Callable[..., None]  # takes those arguments, then the options


def dispatch(commands: dict[str, Command], argv: list[str]) -> None:
    if not argv or argv[0] in _HELP:
        lines = [f"  tfbert {command.usage:<28} {command.summary}" for command in commands.values()]
        print("\n".join(["Usage:", *lines, "", "Add --help to a command for its flags."]))
        return
    if argv[0] not in commands:
        raise UserError(f"There is no command {argv[0]!r}. Choose from: {', '.join(commands)}.")
    command = commands[argv[0]]
    if _HELP & set(argv):
        print(_help(command))
        return

    values = flags.FlagValues()
    for option in fields(command.options):
        define = _DEFINE[(get_args(option.type) or [option.type])[0]]
        define(option.name, option.default, option.metadata["help"], flag_values=values)
    try:
        _, *arguments = values(argv)
    except flags.Error as error:
        raise UserError(f"{error} (see `tfbert {command.usage} --help`)") from None
    if len(arguments) != command.usage.count(" "):
        raise UserError(f"Expected `tfbert {command.usage} --flag=value ...`, not `tfbert {' '.join(argv)}`.")
    command.run(*arguments, command.options(**values.flag_values_dict()))


def _help(command: Command) -> str:
    lines = [f"Usage: tfbert {command.usage} --flag=value ...", command.summary, ""]
    for option in sorted(fields(command.options), key=lambda option: option.default != ""):  # the needed ones first
        default = f" Default: {option.default}." if str(option.default) not in ("", "None", "False") else ""
        lines.append(
            textwrap.fill(f"  --{option.name:<19}{option.metadata['help']}{default}", 100, subsequent_indent=" " * 23)
        )
    return "\n".join(lines)
