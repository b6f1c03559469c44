"""Builds the wheel and tries it outside the checkout.

With no extras, it runs init, import, log and export. With those of the README's install line, it follows the tutorial,
and the README twice.
"""

import json
import re
import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VALUES = [3, 1, 4, 1, 5, 9]


def write_references(folder):
    source = folder / "values.bin"
    source.write_bytes(bytes(VALUES))
    array = {"zarr_format": 2, "shape": [6], "chunks": [3], "dtype": "|u1", "order": "C"}
    references = {
        ".zgroup": json.dumps({"zarr_format": 2}),
        "values/.zarray": json.dumps(array | dict.fromkeys(["compressor", "filters", "fill_value"])),
        "values/0": [str(source), 0, 3],
        "values/1": [str(source), 3, 3],
    }
    (folder / "references.json").write_text(json.dumps({"version": 1, "refs": references}))


def check(folder):
    def run(program, *arguments):
        command = [folder / "environment" / "bin" / program, *arguments]
        return subprocess.run(command, cwd=folder, check=True, text=True, stdout=subprocess.PIPE).stdout

    venv.create(folder / "environment", with_pip=True, symlinks=True)
    run("pip", "wheel", "--disable-pip-version-check", "--no-deps", ROOT)
    [wheel] = folder.glob("txstore-*.whl")
    run("pip", "install", "--disable-pip-version-check", "--no-compile", wheel)
    write_references(folder)

    run("txstore", "init", "repo")
    run("txstore", "import", "repo", "references.json", "--allow", folder, "-m", "Import six values")
    log = run("txstore", "log", "repo")
    if "Import six values" not in log:
        raise SystemExit(f"The log lacks the import:\n{log}")
    run("txstore", "export", "repo", "copy.zarr", "--allow", folder)
    exported = run("python", "-c", "import zarr; print(zarr.open_array('copy.zarr/values')[:].tolist())")
    if json.loads(exported) != VALUES:
        raise SystemExit(f"The export holds {exported.strip()} instead of {VALUES}.")
    print("With no extras, the wheel does init, import, log and export.")

    readme = ROOT / "README.md"
    extras = re.search(r'^pip install "\.(\[.*?\])"', readme.read_text(encoding="utf-8"), re.MULTILINE)[1]
    run("pip", "install", "--disable-pip-version-check", "--no-compile", f"{wheel}{extras}")
    print(run("python", ROOT / "tools/examples.py", ROOT / "docs/tutorial.md", readme, readme), end="")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch).resolve())
