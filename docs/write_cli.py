"""Prints cli.md from the commands themselves. `make docs` writes it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import typer.main

from dml.cli import app

INTRODUCTION = """\
# Command reference

This page is generated from the code. `dml COMMAND --help` shows the same. MODEL is \
[any model](serving.md#name-a-model), and SRC [any source](data.md#sources).

Results go to stdout, and progress to stderr. The exit status is 0 for success, 1 for a failed \
run, 2 for refused input, and 130 or 143 after Ctrl-C or SIGTERM."""


def usage(parameter: Any) -> str:
    """Returns a flag or an argument as it is typed."""
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    names = "/".join([*parameter.opts, *parameter.secondary_opts])
    return f"{names} {parameter.metavar}" if parameter.metavar else names


def entry(parameter: Any) -> str:
    return f"- `{usage(parameter)}`: {parameter.help}"


def sections() -> Iterator[str]:
    every = typer.main.get_command(app).commands
    commands = {name: command for name, command in every.items() if not command.hidden}
    options = {
        name: [p for p in command.params if p.param_type_name == "option" and not p.hidden]
        for name, command in commands.items()
    }
    uses = Counter(entry(option) for each in options.values() for option in each)
    yield INTRODUCTION
    yield "## Shared flags"
    yield "\n".join(line for line, count in uses.items() if count > 1)
    for name, command in commands.items():
        arguments = [usage(p) for p in command.params if p.param_type_name == "argument"]
        shared = [f"`{option.opts[0]}`" for option in options[name] if uses[entry(option)] > 1]
        text = f"`{' '.join(['dml', name, *arguments])}`: {' '.join(command.help.split())}"
        yield f"## {name}"
        yield f"{text} Shared flags: {', '.join(shared)}." if shared else text
        yield "\n".join(entry(option) for option in options[name] if uses[entry(option)] == 1)


if __name__ == "__main__":
    print("\n\n".join(filter(None, sections())))
