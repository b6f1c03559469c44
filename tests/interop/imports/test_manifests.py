import json

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from tests.support.import_sources import VALUES, refused, row_references, values, zarray
from txstore import import_manifest


@pytest.fixture
def rows(tmp_path):
    """The chunks of VALUES out of order, with the metadata last."""
    row_references(tmp_path)
    path = str(tmp_path / "data.bin")
    chunks = [{"key": f"a/{n}.0", "path": path, "offset": 16 * n, "size": 16, "raw": None} for n in (3, 0, 4, 1)]
    return [
        *chunks,
        {"key": "a/5.0", "path": path, "offset": 80},
        {"key": "a/2.0", "raw": VALUES[2].tobytes()},
        {"key": "a/.zarray", "raw": json.dumps(zarray()).encode()},
    ]


def table(rows):
    return pa.Table.from_pylist(rows)


WRITERS = {
    "pandas": lambda rows, path: pd.DataFrame(rows).astype({"path": "category"}).to_parquet(path),
    "polars": lambda rows, path: (
        pl.from_arrow(table(rows)).cast({"offset": pl.UInt8}).rename(str.upper).write_parquet(path)
    ),
    "duckdb": lambda rows, path: duckdb.from_arrow(table(rows)).write_parquet(str(path)),
    "a folder": lambda rows, path: pq.write_to_dataset(table(rows), path, max_rows_per_file=2, row_group_size=2),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_table_is_imported_whoever_wrote_it(tmp_path, session, rows, writer):
    WRITERS[writer](rows, tmp_path / "table")
    assert import_manifest(tmp_path / "table", session.store).chunks_found == 6
    np.testing.assert_array_equal(values(session), VALUES)


@pytest.mark.parametrize("convert", [table, pd.DataFrame, lambda rows: pl.from_arrow(table(rows))])
def test_a_table_in_memory_is_imported(session, rows, convert):
    import_manifest(convert(rows), session.store, group="g")
    np.testing.assert_array_equal(values(session, "g/a"), VALUES)


def test_empty_raw_is_a_value_and_null_raw_is_not(session, rows):
    rows[0]["raw"] = b""
    import_manifest(table([*rows, {"key": "empty", "raw": b""}, {"key": "nothing"}]), session.store)
    assert [session.store.get_sync(key).to_bytes() for key in ("a/3.0", "empty")] == [b"", b""]
    assert session.store.get_sync("nothing") is None


def test_chunks_can_be_added_to_an_existing_array_but_not_replaced_by_accident(session, rows):
    encoding = {"name": "v2", "separator": "."}
    zarr.create_array(
        session.store, name="a", shape=(6, 4), chunks=(1, 4), dtype="i4", compressors=None, chunk_key_encoding=encoding
    )
    import_manifest(table(rows[:4]).drop_columns("raw"), session.store)
    refused(session, r"'a' already has the chunk \(1, 0\)", import_manifest, table(rows[3:6]))
    import_manifest(table(rows[3:6]), session.store, overwrite=True)
    np.testing.assert_array_equal(values(session), VALUES)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda rows: table([*rows, rows[0]]), "3.0 of the array 'a' is given more than once"),
        (lambda rows: pa.concat_tables([table(rows), table(rows[:1]).cast(table(rows).schema)]), "more than once"),
        (lambda rows: table(rows[:-1]), "no array"),
        (lambda rows: table(rows).drop_columns("key"), "its columns are path"),
        (lambda rows: table(rows).drop_columns("size"), "offset and size"),
        (lambda rows: table([rows[0] | {"size": -16}, *rows[1:]]), "negative"),
        (lambda rows: table([rows[0] | {"offset": 0.5}, *rows[1:]]), "0.5"),
        (lambda rows: table([rows[0] | {"offset": None}, *rows[1:]]), "no offset"),
        (lambda rows: table([rows[0] | {"key": None}, *rows[1:]]), "no key"),
        (lambda rows: table([rows[0] | {"path": "data.bin"}, *rows[1:]]), "relative"),
        (lambda rows: table(rows).slice(0, 0), "no rows"),
    ],
)
def test_a_faulty_table_is_refused(session, rows, change, named):
    refused(session, named, import_manifest, change(rows))
