"""The examples in docstrings and in `--help` are fragments, on files and buckets that the reader has.

They cannot run as they are, so each is held against the call or the command that it shows.
"""

import ast
import inspect
import re
import shlex
import textwrap

import click
import pytest

import txstore
from tests.api.test_public_interface import public_callables
from tests.cli.test_manners import command_lines
from txstore._cli import main

OWNERS = {
    "txstore": txstore,
    "txstore.Repository": txstore.Repository,
    "repo": txstore.Repository,
    "session": txstore.Session,
}
INDENTED = re.compile(r"\n\n((?: {4}.*(?:\n+|$))+)")
FRAGMENTS = {
    name: code for name, thing in public_callables() if (code := "".join(INDENTED.findall(inspect.getdoc(thing))))
}


@pytest.mark.parametrize("name", FRAGMENTS)
def test_a_docstrings_example_makes_only_calls_that_exist(name):
    calls = [node for node in ast.walk(ast.parse(textwrap.dedent(FRAGMENTS[name]))) if isinstance(node, ast.Call)]
    ours = [call for call in calls if ast.unparse(call.func).rpartition(".")[0] in OWNERS]
    assert ours
    for call in ours:
        signature = inspect.signature(getattr(OWNERS[ast.unparse(call.func.value)], call.func.attr))
        instance = [None] * ("self" in signature.parameters)
        signature.bind(*instance, *call.args, **{each.arg: each.value for each in call.keywords})


@pytest.mark.parametrize("line", list(command_lines()))
def test_the_examples_in_a_commands_help_are_valid(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "checks.toml").touch()
    command = main
    for word in line.split():
        command = command.commands[word]
    examples = re.findall(r"\btxstore ([^>\n]*)", command.epilog)
    assert examples
    for example in examples:
        command, words = main, shlex.split(example, comments=True)
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0) if words[0] in command.commands else "list"]
        command.make_context(line, words)
