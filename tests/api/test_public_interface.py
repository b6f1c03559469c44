"""Programs written against a release must keep working, so every public name, argument and flag is on record.

A line of public_interface.txt may be added, or gain an optional argument. Nothing may be removed or changed.
"""

import dataclasses
import inspect
from pathlib import Path

import click

import txstore
from tests.cli.test_manners import command_lines
from txstore._cli import main
from txstore._interop.load.report import ImportedArray
from txstore._maintenance import clone, collect, lease, repack, stats, verify

RECORD = Path(__file__).with_name("public_interface.txt")
RETURNED_TYPES = [
    *(ImportedArray, clone.CloneReport, collect.CollectionReport, lease.Lease, repack.RepackReport),
    *(stats.ChunkStats, stats.SourceInfo, stats.Stats, verify.Problem, verify.VerifyReport),
]


def signature(function):
    found = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in found.parameters.values() if each.name != "self"]
    return str(inspect.Signature(plain))


def describe(thing):
    name = thing.__name__
    if not inspect.isclass(thing):
        yield name + signature(thing)
        return
    yield f"class {name}({', '.join(base.__name__ for base in thing.__bases__)})"
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    fields = [name for name in fields if name in vars(thing).get("__annotations__", ())]  # not those of Zarr's classes
    for member in sorted({*fields, *vars(thing)}):
        if not member.startswith("_"):
            value = getattr(thing, member, None)
            yield f"{name}.{member}" + (
                signature(value) if inspect.isfunction(value) or inspect.ismethod(value) else ""
            )


def describe_command(line):
    command = main
    for word in line.split():
        command = command.commands[word]
    arguments = [
        each.name.upper() + "?" * (not each.required) for each in command.params if isinstance(each, click.Argument)
    ]
    flags = [
        flag for each in command.params if isinstance(each, click.Option) for flag in each.opts + each.secondary_opts
    ]
    return " ".join(["txstore", *line.split(), *arguments, *sorted(flags)])


def interface():
    things = [getattr(txstore, name) for name in txstore.__all__] + RETURNED_TYPES
    return [line for thing in things for line in describe(thing)] + [*map(describe_command, ["", *command_lines()])]


def test_the_interface_is_the_one_on_record():
    assert interface() == RECORD.read_text().splitlines()


def test_every_error_is_a_txstore_error_that_zarr_will_not_take_for_an_absent_key():
    errors = [getattr(txstore, name) for name in txstore.__all__ if name.endswith("Error")]
    assert errors
    assert all(
        issubclass(error, txstore.TxstoreError) and not issubclass(error, OSError | KeyError) for error in errors
    )


def test_the_references_mention_every_public_call_and_command():
    docs = Path(__file__).parents[2] / "docs"
    api, cli = ((docs / page).read_text() for page in ("api.md", "cli.md"))
    members = [name for owner in (txstore.Repository, txstore.Session) for name in vars(owner) if name[0] != "_"]
    assert [name for name in txstore.__all__ + members if f"`{name}" not in api] == []
    assert [line for line in command_lines() if f"`{line} " not in cli] == []
