"""Runs the examples of some pages of the docs, top to bottom, in the current folder.

The Python blocks of a page share one namespace. Each line of a console block that begins with `$` is run in a shell.
A warning counts as a failure. So does a command's error, unless the page shows it.

Output that a page shows must be the whole output. For a Python block, that is a `text` block right after it. There
`...` stands for anything, ids, times and ports may differ, the author is "you", and the current folder is /data.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
import sysconfig
import urllib.request
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

BLOCK = re.compile(
    r"^```(?P<language>\w*)\n(?P<code>.*?)^```$(?:\n\n```text\n(?P<output>.*?)^```$)?", re.DOTALL | re.MULTILINE
)
COMMAND = re.compile(r"^\$ (?P<command>(?:.*\\\n)*.*)\n(?P<output>(?:(?!\$ ).*\n)*)", re.MULTILINE)
CHANGEABLE = re.compile(r"\b[0-9a-f]{10,}\b|\d{4}-\d\d-\d\d \d\d:\d\d(?!:)|(?<=127\.0\.0\.1:)\d+")
SECONDS_ALLOWED = 120


class ExampleError(Exception):
    pass


class Block(NamedTuple):
    language: str
    code: str
    output: str
    line: int


def blocks(text):
    return [
        Block(found["language"], found["code"], found["output"] or "", text.count("\n", 0, found.start("code")))
        for found in BLOCK.finditer(text)
    ]


def run_page(text, name):
    settings = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"], "TXSTORE_AUTHOR": "you"}
    namespace = {"__name__": "__main__"}
    with mock.patch.dict(os.environ, settings):
        for block in blocks(text):
            if block.language == "python":
                run_python(block, name, namespace)
            elif block.language == "console":
                for line in COMMAND.finditer(block.code):
                    run_command(line["command"], line["output"])


def run_python(block, name, namespace):
    code = compile("\n" * block.line + block.code, name, "exec")  # so that a traceback has the page's line numbers
    with warnings.catch_warnings(record=True) as warned, contextlib.redirect_stdout(io.StringIO()) as printed:
        warnings.simplefilter("always", UserWarning)
        exec(code, namespace)
    where = f"The block at {name}:{block.line}"
    if messages := [str(each.message) for each in warned if issubclass(each.category, UserWarning)]:
        raise ExampleError(f"{where} warns: {messages}")
    compare(where, block.output, printed.getvalue())


def run_command(command, shown):
    if command.startswith("txstore serve"):
        compare(command, shown, try_server(command))
        return
    result = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=SECONDS_ALLOWED)
    should_fail = shown.startswith("Error")
    if bool(result.returncode) != should_fail or (result.stderr and not should_fail):
        raise ExampleError(f"{command} exits with {result.returncode}:\n{result.stdout}{result.stderr}")
    compare(command, shown, result.stdout + result.stderr)


def try_server(command):
    """Starts a server on a free port, fetches its page and stops it. Returns the first line that it printed."""
    line = f"exec {command.partition('#')[0]} --port 0"
    with subprocess.Popen(line, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            first = server.stdout.readline()
            if not first.startswith("Serving "):
                raise ExampleError(f"{command} does not start:\n{first}")
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.open(first.split()[1], timeout=SECONDS_ALLOWED).close()
        finally:
            server.terminate()
        if complaints := server.stdout.read():
            raise ExampleError(f"{command} says:\n{complaints}")
    return first


def compare(what, shown, printed):
    def plain(text):
        return " ".join(CHANGEABLE.sub("*", text.replace(os.getcwd(), "/data")).split())

    pattern = ".*".join(re.escape(part.strip()) for part in plain(shown).split("..."))
    if shown and not re.fullmatch(pattern, plain(printed)):
        raise ExampleError(f"{what} prints:\n{printed}\nThe page shows:\n{shown}")


if __name__ == "__main__":
    for page in sys.argv[1:]:
        run_page(Path(page).read_text(encoding="utf-8"), page)
        print(f"The examples of {page} run.")
