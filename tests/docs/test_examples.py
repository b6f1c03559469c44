"""Every example in the README and the manual runs, and prints what its page shows."""

import grp
import json
import os
import re
from pathlib import Path

import pytest
import zarr

from tools.examples import ExampleError, blocks, run_page

ROOT = Path(__file__).parents[2]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
WITH_EXAMPLES = [name for name, text in PAGES.items() if {"python", "console"} & {b.language for b in blocks(text)}]

ON_THE_TUTORIALS_FILES = {"README.md", "docs/guides/page.md"}
ON_BUCKETS = {"docs/guides/forecasts.md", "docs/guides/storage.md"}
# These libraries need Python 3.12.
NEEDS = {"docs/guides/imaging.md": "anndata", "docs/guides/migrating.md": "icechunk"}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zarr.config.set({"codec_pipeline.path": zarr.config.get("codec_pipeline.path")}):  # an example changes it
        yield


@pytest.fixture
def buckets(s3_server, monkeypatch):
    """The buckets that the pages name, on a local server. The public one has a forecast, made as its page makes one."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.url)
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    client, public = s3_server.client(), "noaa-gefs-pds"
    if public in {bucket["Name"] for bucket in client.list_buckets()["Buckets"]}:
        return
    client.create_bucket(Bucket="my-bucket")
    client.create_bucket(Bucket=public)
    everything = [f"arn:aws:s3:::{public}", f"arn:aws:s3:::{public}/*"]
    reading = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": everything}
    client.put_bucket_policy(Bucket=public, Policy=json.dumps({"Version": "2012-10-17", "Statement": [reading]}))
    Path("feed").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("feed")
        exec(blocks(PAGES["docs/guides/forecasts.md"])[0].code, {})
    for file in Path("feed/runs/20250101").iterdir():
        client.upload_file(file, public, f"gefs.20250101/00/atmos/pgrb2sp25/gep{file.stem}")


@pytest.mark.slow(keep_one_in=len(WITH_EXAMPLES))
@pytest.mark.parametrize("name", sorted(WITH_EXAMPLES, key=lambda name: name != "docs/tutorial.md"))
def test_the_examples_run(name, request):
    if name in NEEDS:
        pytest.importorskip(NEEDS[name])
    if name in ON_BUCKETS:
        request.getfixturevalue("buckets")
    if name in ON_THE_TUTORIALS_FILES:
        run_page(PAGES["docs/tutorial.md"], "docs/tutorial.md")
    run_page(PAGES[name].replace("chgrp climate", f"chgrp {grp.getgrgid(os.getgid()).gr_name}"), name)
    if name == "README.md":  # people paste it twice
        run_page(PAGES[name], name)


@pytest.mark.parametrize("name", PAGES)
def test_no_example_hides_in_a_block_that_is_not_run(name):
    """Those that install or run the tests are what CI itself does."""
    assert len(re.findall(r"^\s*```", PAGES[name], re.MULTILINE)) == sum(
        4 if b.output else 2 for b in blocks(PAGES[name])
    )
    for block in blocks(PAGES[name]):
        assert block.language in ("python", "console", "sh", "text", "nginx")
        if block.language == "sh":
            assert all(line.startswith(("pip install", "python3 tools/", "eval")) for line in block.code.splitlines())


@pytest.mark.parametrize(
    ("broken", "error"),
    [
        ("```python\nassert shared == 2\n```", AssertionError),
        ("```python\nprint(shared)\n```\n\n```text\n2\n```", ExampleError),
        ("```python\nimport warnings\nwarnings.warn('Careful')\n```", ExampleError),
        ("```console\n$ txstore log \\\n    nowhere\n```", ExampleError),
        ("```console\n$ txstore serve nowhere\n```", ExampleError),
        ("```console\n$ echo one; echo two\none\n```", ExampleError),
        ("```console\n$ echo Error\nError\n```", ExampleError),
        ("```console\n$ echo Warning >&2\n```", ExampleError),
    ],
)
def test_a_broken_example_is_noticed(broken, error):
    with pytest.raises(error):
        run_page(f"```python\nshared = 1\n```\n\n{broken}\n", "page")
