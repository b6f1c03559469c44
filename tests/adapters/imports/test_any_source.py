import contextlib
import copy
import json
import random
import shutil

import numpy as np
import pytest
import zarr

import txstore
from tests.support.import_sources import (
    VALUES,
    import_any,
    new_session,
    refused,
    row_references,
    save_json,
    save_parquet,
    values,
)

KINDS = ("json", "parquet", "zarr", "zip", "table")


def make_source(folder, kind):
    """A source of VALUES, under a name that gives nothing away."""
    references = row_references(folder)
    if kind == "json":
        return save_json(folder, references, "source")
    if kind == "parquet":
        return save_parquet(folder, references, name="source")
    if kind == "table":
        session = new_session(folder)
        txstore.import_kerchunk(references, session.store)
        txstore.export_manifest(session.store, folder / "source")
        return folder / "source"
    zarr.create_array(folder / "z", name="a", data=VALUES, chunks=(3, 4), zarr_format=2)
    zarr.consolidate_metadata(folder / "z")
    made = folder / "z" if kind == "zarr" else shutil.make_archive(folder / "z", "zip", folder / "z")
    return shutil.move(made, folder / "source")


@pytest.mark.parametrize("kind", KINDS)
def test_a_source_is_recognised_by_its_content_here_or_on_the_web(tmp_path, session, http_server, kind):
    import_any(make_source(tmp_path, kind), session.store, rewrite={}, virtual=False, zarr_format=None)
    import_any(f"{http_server(tmp_path)}/source", session.store, group="web")
    np.testing.assert_array_equal([values(session), values(session, "web/a")], [VALUES, VALUES])


def test_an_option_that_would_be_ignored_is_refused(tmp_path, session):
    refused(session, "virtual does not apply", import_any, make_source(tmp_path, "json"), virtual=True)


def test_a_repository_is_not_a_source(tmp_path, session):
    refused(session, "is a txstore repository", import_any, new_session(tmp_path).repository.url)


def import_or_refuse(importer, source, **options):
    session = txstore.Repository.create("memory://").writable_session()
    with contextlib.suppress(txstore.TxstoreError):
        importer(source, session.store, **options)
        return True
    assert not session.has_uncommitted_changes
    return False


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_bytes_raise_only_txstore_errors(tmp_path, kind):
    source, chance = make_source(tmp_path, kind), random.Random(kind)
    files = sorted(path for path in source.rglob("*") if path.is_file()) if source.is_dir() else [source]
    outcomes = set()
    for _ in range(40):
        path = chance.choice(files)
        sound = path.read_bytes()
        at = chance.randrange(len(sound))
        path.write_bytes(sound[:at] + chance.choice([b"", chance.randbytes(1) + sound[at + 1 :]]))
        outcomes.add(import_or_refuse(import_any, source))
        path.write_bytes(sound)
    assert False in outcomes


def places(value):
    """Each container within a JSON value, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


ODD_VALUES = [None, True, -1, 0, 1.5, 2**70, float("nan"), "", "x", "\ud800", "{{", [], [[]], [None], {}, {"id": 1}]


@pytest.mark.slow
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_odd_values_anywhere_raise_only_txstore_errors(tmp_path, zarr_format):
    references = row_references(
        tmp_path, "{{u}}", filters=[{"id": "delta", "dtype": "<i4"}], compressor={"id": "blosc"}
    )
    references["a/.zarray"] = json.loads(references["a/.zarray"])
    references["a/.zattrs"] = {"_ARRAY_DIMENSIONS": ["y", "x"], "_FillValue": 1}
    array = zarr.create_array({}, shape=(4,), chunks=(1,), shards=(2,), dtype="i4")
    references["b/zarr.json"] = json.loads(json.dumps(array.metadata.to_dict(), default=int))
    rule = {"key": "b/c/{{i}}", "url": "{{u}}", "offset": "{{i}}", "length": "4", "dimensions": {"i": {"stop": 2}}}
    sound = {"version": 1, "templates": {"u": "s3://b/f"}, "gen": [rule], "refs": references}
    chance, outcomes = random.Random(zarr_format), set()
    for _ in range(200):
        document = copy.deepcopy(sound)
        container, key = chance.choice(list(places(document)))
        container[key] = chance.choice(ODD_VALUES)
        outcomes.add(import_or_refuse(txstore.import_kerchunk, document, zarr_format=zarr_format))
    assert outcomes == {True, False}
