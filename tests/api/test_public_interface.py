"""Programs written against a release must keep working, so every public name, argument and flag is on record.

A line of public_interface.txt may be added, or gain an optional argument. Any other change needs an upgrade step in
CHANGELOG.md.
"""

import dataclasses
import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import click

import txstore
from tests.cli.test_manners import command_lines
from txstore._cli import main

RECORD = Path(__file__).with_name("public_interface.txt")


def signature(function):
    found = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in found.parameters.values() if each.name != "self"]
    return str(inspect.Signature(plain))


def parts_of(kind):
    """A class, and those of its bases that are ours and not public, which only divide its code."""
    private = [base for base in kind.__mro__[1:] if base.__module__.startswith("txstore.")]
    return [kind, *(base for base in private if base.__name__ not in txstore.__all__)]


def members_of(kind):
    return sorted({name for part in parts_of(kind) for name in vars(part) if not name.startswith("_")})


def public_callables():
    for name in txstore.__all__:
        thing = getattr(txstore, name)
        yield name, thing
        for member in members_of(thing) if inspect.isclass(thing) else ():
            value = getattr(thing, member)
            if callable(value := value.fget if isinstance(value, property) else value):
                yield f"{name}.{member}", value


def describe(thing):
    name = thing.__name__
    if not inspect.isclass(thing):
        yield name + signature(thing)
        return
    bases = [base.__name__ for part in parts_of(thing) for base in part.__bases__ if base not in parts_of(thing)]
    yield f"class {name}({', '.join(bases)})"
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    fields = [name for name in fields if name in vars(thing).get("__annotations__", ())]  # not those of Zarr's classes
    for member in sorted({*fields, *members_of(thing)}):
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
    things = [getattr(txstore, name) for name in txstore.__all__]
    return [line for thing in things for line in describe(thing)] + [*map(describe_command, ["", *command_lines()])]


def test_the_interface_is_the_one_on_record():
    assert interface() == RECORD.read_text().splitlines()


def test_every_error_is_a_txstore_error_that_zarr_will_not_take_for_an_absent_key():
    errors = [getattr(txstore, name) for name in txstore.__all__ if name.endswith("Error")]
    assert errors
    assert all(
        issubclass(error, txstore.TxstoreError) and not issubclass(error, OSError | KeyError) for error in errors
    )


def test_the_manuals_map_of_the_api_has_every_call_and_error():
    page = (Path(__file__).parents[2] / "docs/reference/api.md").read_text()
    members = [name for owner in (txstore.Repository, txstore.Session) for name in members_of(owner)]
    others = [name for name in txstore.__all__ if name.islower() or name.endswith("Error")]
    assert [name for name in others + members if not re.search(rf"[`.]{name.removesuffix('_async')}`", page)] == []


def test_every_public_call_has_a_docstring_of_its_own():
    written = {name: thing.__doc__ for name, thing in public_callables()}
    assert [name for name, text in written.items() if not text or text.startswith(f"{name}(")] == []


def test_every_annotation_resolves_and_a_store_is_a_store():
    for name, thing in public_callables():
        hints = typing.get_type_hints(thing)
        if not inspect.isclass(thing):
            assert hints.keys() == {*inspect.signature(thing).parameters, "return"} - {"self"}, name
            takes_any_store = name.startswith("Pipeline.")
            assert takes_any_store or hints.get("store", txstore.Store) is txstore.Store, name


def test_history_and_help_need_nothing_heavy(repo):
    script = """
import pydoc, sys, txstore
from txstore._cli import main
main(["log", sys.argv[1]], standalone_mode=False)
pydoc.render_doc(txstore.Repository), pydoc.render_doc(txstore.Session), txstore.Lease, txstore.ImportedArray
assert not {"zarr", "pyarrow", "obstore", "xarray", "asyncio"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, repo.url], check=True, capture_output=True)
