"""A virtual environment that lasts for one check, so that other versions never get into the checkout's own."""

import subprocess
import sys
import tempfile
import venv
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class ScratchEnvironment:
    def __init__(self, folder):
        venv.create(folder, with_pip=True, symlinks=True)
        self.python = folder / "bin" / "python"

    def run(self, module, *arguments):
        """Runs a module in the checkout. If it fails, this program ends with its status."""
        if status := subprocess.call([self.python, "-m", module, *arguments], cwd=ROOT):
            sys.exit(status)

    def install(self, *arguments):
        self.run("pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile", *arguments)

    def test(self, *arguments):
        self.run("pytest", "-q", "-p", "no:cacheprovider", *arguments)


@contextmanager
def scratch_environment():
    with tempfile.TemporaryDirectory() as folder:
        yield ScratchEnvironment(Path(folder))
