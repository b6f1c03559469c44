"""Builds the manual as a site with search, in build/manual. Any broken link is an error."""

import argparse
import contextlib
import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import click

import txstore
from txstore._cli.app import COMMANDS_BY_JOB, main

ROOT = Path(__file__).resolve().parent.parent
PAGES = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs", "spec"]
FIRST_NAMES = ["Repository", "Session", "Diff"]
OTHER_SECTIONS = ["Functions", "Results", "Exceptions", "For Zarr"]
ZARRS_CLASSES = {"Store", "Pipeline"}
OPTIONS = {
    "Results": {"merge_init_into_class": True, "show_signature_annotations": True},  # which lists their fields
    "For Zarr": {"members": False},  # Zarr documents those
}


def api_reference():
    """Yields Markdown that has mkdocstrings describe every public name."""
    sections = {name: [name] for name in FIRST_NAMES} | {title: [] for title in OTHER_SECTIONS}
    for name in txstore.__all__:
        if name not in FIRST_NAMES:
            sections[section_of(name)].append(name)
    for title, names in sections.items():
        is_one_class = title in FIRST_NAMES
        if not is_one_class:
            yield f"## {title}"
        for name in names:
            options = {"heading_level": 2 if is_one_class else 3} | OPTIONS.get(title, {})
            yield f"::: txstore.{name}\n    options: {json.dumps(options)}"


def section_of(name):
    thing = getattr(txstore, name)
    if inspect.isfunction(thing):
        return "Functions"
    return "Exceptions" if issubclass(thing, Exception) else "For Zarr" if name in ZARRS_CLASSES else "Results"


def command_reference():
    """Yields Markdown with the help of every command, by job."""
    top = click.Context(main, info_name="txstore", terminal_width=96, **main.context_settings)
    for job, commands in COMMANDS_BY_JOB.items():
        yield f"## {job}"
        for command in commands:
            yield from help_of(command, top)


def help_of(command, parent):
    context = click.Context(command, parent, command.name)
    yield f"### {context.command_path}"
    yield f"```text\n{command.get_help(context)}\n```"
    for below in getattr(command, "commands", {}).values():
        yield from help_of(below, context)


def gather_pages(folder):
    """Copies the pages to one folder, laid out as they are in the checkout so that their links hold."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name in PAGES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    for name, parts in (("api.md", api_reference()), ("cli.md", command_reference())):
        with (folder / "docs/reference" / name).open("a", encoding="utf-8") as page:
            page.writelines(f"\n{part}\n" for part in parts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serve", action="store_true", help="serve it at http://127.0.0.1:8001/ until Ctrl-C")
    is_served = parser.parse_args().serve
    gather_pages(ROOT / "build/manual-pages")
    print("The site goes to build/manual. To read and search it, use --serve.", flush=True)
    job = ["serve", "--dev-addr", "127.0.0.1:8001"] if is_served else ["build", "--clean", "--strict"]
    with contextlib.suppress(KeyboardInterrupt):  # it is the way to stop serving
        sys.exit(subprocess.call([sys.executable, "-m", "zensical", *job], cwd=ROOT))
