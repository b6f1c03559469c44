"""Works out what the cells of a table of references mean.

A table may have been through a text file, which has no nulls, numbers or bytes. So text such as `NA` is read as
missing, digits as numbers, and the usual ways of escaping bytes are undone. A cell that could mean two things is
refused.
"""

from __future__ import annotations

import ast
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from txstore._format.rows import Mask
from txstore._formats.keyed.arrow_tables import Columns, is_text, rows_of
from txstore._formats.keyed.rows import Keyed, matches, typed, without
from txstore._model.arrow import binary, is_valid, to_arrow, to_numpy
from txstore._model.untrusted import BASE64, brief, inline_bytes, reading

_BLANK = r"^\s*(|NA|N/A|n/a|#N/A|<NA>|NaN|nan|NULL|null|None|\\N)\s*$"
# Not with three zeros: 4.000 and 4,000 are four in some countries and four thousand in others.
_WHOLE_NUMBER = r"^\s*\+?(-?\d{1,18})([.,](0{0,2}|0{4,}))?\s*$"
_PYTHON_BYTES = r"""b'.*'|b".*\""""
_DUCKDB_BLOB = r"[ -\[\]-~]*(\\x[0-9A-F]{2}[ -\[\]-~]*)+"


def keyed(columns: Columns) -> Keyed:
    """Turn a batch of columns into keys and rows. Refuse a row with no key, or with only part of a reference."""
    count = len(columns["key"])
    keys = typed(columns["key"], count, pa.string())
    if keys.null_count or not to_numpy(pc.binary_length(keys)).all():
        raise ValueError("a row has no key")
    path = typed(columns.get("path"), count, pa.large_string(), keep_dictionary=True)
    blank_path = matches(path, _BLANK)
    plain: Columns = {role: _integers(columns[role], role, keys) for role in ("offset", "size") if role in columns}
    if "path" in columns:
        plain["path"] = without(path, blank_path)
    if "raw" in columns:
        plain["raw"] = _raw(columns["raw"], path, keys)
    rows = rows_of(columns | plain)
    if "path" not in columns or blank_path.any():
        lost = (blank_path | ("path" not in columns)) & (rows.lengths > 0) & ~rows.has_data
        _refuse(lost, keys, "has a size, but no path. Give each reference its file in the column path")
    if "offset" in plain:
        without_offset = to_numpy(plain["offset"].is_null(nan_is_null=True)).astype(bool)
        _refuse(without_offset & rows.is_reference & (rows.lengths > 0), keys, "has a path and a size, but no offset")
    return Keyed(keys, rows)


def keyed_text(columns: Columns) -> Keyed:
    """Do as `keyed` does for a text file, and also refuse a row that has both a reference and text in `raw`.

    In such a file the text may be a dash or a remark, which must not take the place of the reference.
    """
    batch = keyed(columns)
    both = batch.refs.has_data & batch.refs.has_file & (batch.refs.lengths != 0)
    _refuse(both, batch.keys, "has both a path and text in raw. Empty one of the two cells")
    return batch


def _integers(column: pa.Array, role: str, keys: pa.Array) -> pa.Array:
    """Parse a column of text as whole numbers, with nulls for blanks. A column of any other type is unchanged."""
    if not is_text(column):
        return column
    column = typed(column, len(column), pa.string())
    if matches(column, r"^\d{1,18}$").all():
        return column.cast(pa.int64())
    column = without(column, matches(column, _BLANK))
    if (unclear := is_valid(column) & ~matches(column, _WHOLE_NUMBER)).any():
        _refuse(
            unclear,
            keys,
            f"has the {role} {brief(column[int(unclear.argmax())].as_py())}. Write every digit of the whole number, "
            "with no exponent or separator. If a spreadsheet has rounded it, go back to the original table",
        )
    return pc.replace_substring_regex(column, _WHOLE_NUMBER, r"\1").cast(pa.int64())


def _raw(column: pa.Array, path: pa.Array, keys: pa.Array) -> pa.Array:
    """Return the column `raw` as bytes, with escapes undone, and with nulls where a cell only stands for no value."""
    if column.null_count == len(column):
        return column
    raw = typed(column, len(column), pa.large_binary())
    empty = to_numpy(pc.binary_length(raw)) == 0
    if not is_text(column):
        # Only a column that has nulls can mean no bytes by an empty cell beside a path.
        return raw if raw.null_count else without(raw, empty & is_valid(path))
    # Beside an empty path, NA is two bytes: the writer leaves what is missing empty.
    raw = without(raw, (empty & is_valid(path)) | (matches(raw, _BLANK) & matches(path, r"\S")))
    escaped = matches(raw, f"^ *{BASE64.decode()}|^ *({_PYTHON_BYTES}) *$|^{_DUCKDB_BLOB}$")
    if not escaped.any():
        return raw
    positions = to_arrow(np.flatnonzero(escaped))
    decoded = list(map(_decoded, keys.take(positions).to_pylist(), raw.take(positions).to_pylist()))
    return pc.replace_with_mask(raw, to_arrow(escaped.astype(np.int64)).cast(pa.bool_()), binary(decoded))


def _decoded(key: str, cell: bytes) -> bytes:
    """Decode bytes that were written as text by kerchunk (base64), pandas (a Python literal) or DuckDB (escapes)."""
    with reading(f"the raw cell of the key {brief(key)}"):
        if (bare := cell.strip()).startswith(BASE64):
            return inline_bytes(bare)
        if re.fullmatch(_PYTHON_BYTES.encode(), bare):
            return bytes(ast.literal_eval(bare.decode()))
        return cell.decode("unicode_escape").encode("latin-1")


def _refuse(faulty: Mask, keys: pa.Array, problem: str) -> None:
    """Raise if any row is faulty, naming the key of the first."""
    if faulty.any():
        raise ValueError(f"the row of the key {brief(keys[int(faulty.argmax())].as_py())} {problem}")
