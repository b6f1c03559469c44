import csv
import json
import re

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from tests.support.import_sources import (
    VALUES,
    import_any,
    inline,
    new_session,
    refused,
    row_references,
    values,
    zarray,
)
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


def imported(session, source, importer=import_manifest):
    report = importer(source, session.store)
    np.testing.assert_array_equal(values(session), VALUES)
    return report


def whole_files(folder):
    for row in range(6):
        (folder / f"{row}.bin").write_bytes(VALUES[row].tobytes())
    chunks = [{"key": f"a/{row}.0", "path": str(folder / f"{row}.bin")} for row in range(6)]
    return pd.DataFrame([*chunks, {"key": "a/.zarray", "raw": json.dumps(zarray()).encode()}])


@pytest.mark.parametrize(
    "names",
    [
        {"offset": "start", "size": "length"},
        {"path": "URL", "offset": "Byte Offset", "size": "size (bytes)"},
        {"key": "chunk_key", "path": "file_name", "size": "nbytes", "raw": "raw_data"},
    ],
)
def test_columns_may_have_other_usual_names(session, rows, names):
    assert imported(session, pd.DataFrame(rows).rename(columns=names)).chunks_found == 6


def test_extra_columns_are_ignored(tmp_path, session, rows):
    assert imported(session, pd.DataFrame(rows).assign(url="elsewhere", length=3, year=2020)).chunks_found == 6
    extras = whole_files(tmp_path).assign(note="checked", seen=pd.Timestamp(0)).iloc[[1, 0, 2, 3, 4, 5, 6]]
    assert imported(new_session(tmp_path), extras).chunks_found == 6


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda frame: frame.rename(columns={"offset": "pos", "size": "count"}), "'pos' may hold byte ranges"),
        (lambda frame: frame.rename(columns={"offset": "start", "size": "end"}), "offset and size.*start, end"),
        (lambda frame: frame.drop(columns=["offset", "size"]).assign(part="0-16"), "'part' may hold byte ranges"),
        (lambda frame: frame.drop(columns=["offset", "size"]).assign(part=[[0, 16]] * 7), "'part' may hold byte"),
        (lambda frame: frame.rename(columns={"path": "where"}), "no column path.*'where'"),
        (lambda frame: frame.rename(columns={"raw": "data"}), "no column raw.*'data'"),
        (lambda frame: frame.rename(columns={"offset": "start"}).assign(length=1), "both 'size' and 'length'"),
        (lambda frame: frame.drop(columns="path"), "'a/3.0' has a size, but no path"),
        (lambda frame: frame.assign(offset=pd.Timestamp(0)), "has the type timestamp"),
        (lambda frame: frame.assign(offset=np.float32(2**24 + 1)), "32-bit float"),
    ],
)
def test_a_column_that_could_be_misread_is_refused(session, rows, change, named):
    refused(session, named, import_manifest, change(pd.DataFrame(rows)))


@pytest.mark.parametrize("blank", ["", b""])
def test_an_empty_cell_that_stands_for_null_leaves_the_reference(session, rows, blank):
    raw = [row.get("raw") or b"" for row in rows]
    cells = [value and inline(value) for value in raw] if blank == "" else raw
    frame = pd.DataFrame(rows).assign(raw=[cell or blank for cell in cells]).fillna({"path": ""})
    assert imported(session, frame).chunks_found == 6


PARTITIONERS = {
    "arrow": lambda rows, path, by: pq.write_to_dataset(table(rows), path, partition_cols=by),
    "polars": lambda rows, path, by: pl.from_arrow(table(rows)).write_parquet(path, partition_by=by),
    "duckdb": lambda rows, path, by: duckdb.from_arrow(table(rows)).write_parquet(str(path), partition_by=by),
    "duckdb csv": lambda rows, path, by: duckdb.from_arrow(table(rows)).write_csv(str(path), partition_by=by),
}


@pytest.mark.parametrize("writer", PARTITIONERS)
@pytest.mark.parametrize("by", [["path"], ["size", "offset"], ["key"]], ids=str)
def test_partition_columns_are_read_from_the_names_of_folders(tmp_path, session, rows, writer, by):
    PARTITIONERS[writer](rows, tmp_path / "table", by)
    assert imported(session, tmp_path / "table", import_any).chunks_found == 6


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_the_encodings_of_parquet_v2_are_read(tmp_path, session, rows, encoding):
    encodings = dict.fromkeys(["key", "path", "raw"], encoding) | {"offset": "DELTA_BINARY_PACKED"}
    pq.write_table(table(rows), tmp_path / "t", use_dictionary=False, column_encoding=encodings, row_group_size=5)
    assert imported(session, tmp_path / "t").chunks_found == 6


@pytest.mark.parametrize("suffix", ["", ".parquet"])
def test_hidden_files_are_not_parts_and_parts_need_no_suffix(tmp_path, session, rows, suffix):
    folder = tmp_path / "table"
    (folder / "_temporary").mkdir(parents=True)
    pq.write_table(table(rows)[:3], folder / "part-0")
    pq.write_table(table(rows)[3:], folder / f"part-1{suffix}")
    pq.write_table(table(rows), folder / "_temporary/part-1.parquet")
    (folder / "._part-1.parquet").write_bytes(bytes(100))
    (folder / "_SUCCESS").touch()
    assert imported(session, folder, import_any).notes == ()


@pytest.mark.parametrize("sound", ["part-0", "part-0.parquet"])
@pytest.mark.parametrize("damaged", ["part-1", "part.1"])
@pytest.mark.parametrize("content", [b"", bytes(500), bytes(range(256))], ids=["empty", "zeros", "other bytes"])
def test_a_file_that_may_be_a_damaged_part_is_refused(tmp_path, session, rows, sound, damaged, content):
    (folder := tmp_path / "table").mkdir()
    pq.write_table(table(rows), folder / sound)
    (folder / damaged).write_bytes(content)
    refused(session, f"{damaged}: it is not a Parquet file", import_manifest, folder)


def test_a_csv_part_among_parquet_parts_is_imported_and_other_text_is_not(tmp_path, session, rows):
    (folder := tmp_path / "table").mkdir()
    pq.write_table(table(rows)[:-2], folder / "part-0.parquet")
    table(rows)[-2:].to_pandas().to_csv(folder / "part-1.csv")
    (folder / "README.txt").write_text("Made on Monday, by hand.")
    (folder / "VERSION").write_text("3")
    (folder / "map.png").write_bytes(bytes(range(256)))
    (folder / "part-2.csv").touch()
    refused(session, "part-2.csv", import_manifest, folder)
    (folder / "part-2.csv").unlink()
    assert "README.txt" in imported(session, folder).notes[0]


def test_a_lazy_frame_is_imported(tmp_path, session, rows):
    pq.write_table(table(rows), tmp_path / "t")
    assert imported(session, pl.scan_parquet(tmp_path / "t")).chunks_found == 6


def as_text(rows):
    return pd.DataFrame(rows).assign(raw=[row.get("raw") and inline(row["raw"]) for row in rows])


CSV_WRITERS = {
    "pandas": lambda rows, path: pd.DataFrame(rows).to_csv(path),
    "pandas, all quoted": lambda rows, path: pd.DataFrame(rows).to_csv(path, sep="\t", quoting=csv.QUOTE_ALL),
    "pandas, with NA": lambda rows, path: pd.DataFrame(rows).to_csv(path, na_rep="NA"),
    "polars": lambda rows, path: pl.from_pandas(as_text(rows)).write_csv(path),
    "duckdb": lambda rows, path: duckdb.from_arrow(table(rows)).write_csv(str(path)),
    "a spreadsheet": lambda rows, path: as_text(rows).to_csv(
        path, index=False, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "a person": lambda rows, path: path.write_text(
        "References, checked\n\n"
        + as_text(rows).to_csv(index=False).replace(",/", " , /").replace(",b", ", b")
        + ",,,,\n  \n"
    ),
}


@pytest.mark.parametrize("writer", CSV_WRITERS)
def test_a_csv_file_is_imported_whoever_wrote_it(tmp_path, session, rows, writer):
    CSV_WRITERS[writer]([*rows, {"key": "nothing"}], tmp_path / "table")
    assert imported(session, tmp_path / "table", import_any).chunks_found == 6
    assert session.store.get_sync("nothing") is None


@pytest.mark.parametrize("writer", ["pandas", "polars", "duckdb"])
def test_any_bytes_survive_a_csv_file(tmp_path, session, rows, writer):
    stored = {"all": bytes(range(256)), "marker": b"NA", "quote": b"it's", "escape": b"\\x41"}
    CSV_WRITERS[writer]([*rows, *({"key": key, "raw": raw} for key, raw in stored.items())], tmp_path / "table")
    import_manifest(tmp_path / "table", session.store)
    assert {key: session.store.get_sync(key).to_bytes() for key in stored} == stored


def test_a_space_after_each_delimiter_is_not_data(tmp_path, session):
    (tmp_path / "table").write_text("key, path, raw\nnote, , checked\n")
    import_manifest(tmp_path / "table", session.store)
    assert session.store.get_sync("note").to_bytes() == b"checked"
    (tmp_path / "table").write_text('key, path, raw\nother, , "checked"\n')
    refused(session, "Remove the spaces", import_manifest, tmp_path / "table")


def test_keys_in_a_csv_file_stay_text_and_cells_may_span_lines(tmp_path, session):
    (tmp_path / "data.bin").write_bytes(bytes([7]))
    metadata = json.dumps(zarray(shape=[1, 11], chunks=[1, 1], dtype="|u1"), indent=2)
    frame = pd.DataFrame([{"key": "0.10", "path": "data.bin"}, {"key": ".zarray", "raw": metadata}])
    frame.to_csv(tmp_path / "table")
    import_manifest(tmp_path / "table", session.store)
    assert values(session, "").tolist() == [[0] * 10 + [7]]


@pytest.mark.parametrize("offset", ["1.234E+9", "4.000", "1,234", "4.5", "16 kB"])
def test_a_number_that_may_not_be_exact_is_refused(tmp_path, session, rows, offset):
    pd.DataFrame([rows[0] | {"offset": offset}, *rows[1:]]).to_csv(tmp_path / "table")
    refused(session, re.escape(f"'a/3.0' has the offset '{offset}'"), import_manifest, tmp_path / "table")


@pytest.mark.parametrize(
    ("change", "options", "named"),
    [
        ({}, {"encoding": "utf-16"}, "Save it as CSV UTF-8"),
        ({"path": "é.bin"}, {"encoding": "cp1252"}, "Save it as CSV UTF-8"),
        ({}, {"header": False}, "no header"),
        ({"path": None}, {}, "'a/3.0' has a size, but no path"),
        ({"key": None}, {}, "no key"),
        ({"raw": "-"}, {}, "'a/3.0' has both a path and text in raw"),
    ],
)
def test_a_faulty_csv_file_is_refused(tmp_path, session, rows, change, options, named):
    pd.DataFrame([rows[0] | change, *rows[1:]]).to_csv(tmp_path / "table", **options)
    refused(session, named, import_any, tmp_path / "table")
