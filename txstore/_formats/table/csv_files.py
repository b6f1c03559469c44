"""Reads a table of references from a CSV file.

Every cell is read as text, since Arrow would guess that the key 1.10 is the number 1.1. `cells` then says what the text
means.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from txstore._formats.keyed.arrow_tables import ColumnChoice, Columns, Constants
from txstore._formats.keyed.columns import role_of
from txstore._formats.keyed.rows import matches
from txstore._model import limits
from txstore._model.arrow import to_arrow
from txstore._model.untrusted import brief
from txstore._storage.input_files import File

_DELIMITERS = ",;\t|"
_HEAD_BYTES = 1 << 16
_BINARY_OR_JSON = re.compile(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]|^[\s\x80-\xff]*[{\[]")
_ROW_BYTES = 8 * limits.MiB
_SAVE_AS_UTF8 = "it is not UTF-8 text. Save it as CSV UTF-8"


def is_csv(file: File) -> bool:
    """Say whether a file is text with delimiters.

    Zeros are skipped, so that a table in UTF-16 is refused as a table.
    """
    head = file.read(0, _HEAD_BYTES).replace(b"\0", b"")
    return not _BINARY_OR_JSON.search(head) and any(delimiter.encode() in head for delimiter in _DELIMITERS)


def is_text(file: File) -> bool:
    """Say whether a file's beginning is free of the low control bytes that binary files have."""
    return not re.search(rb"[\x00-\x08]", file.read(0, _HEAD_BYTES))


def is_csv_table(file: File) -> bool:
    """Say whether a file is CSV, with a header that names the columns of a table of references."""
    try:
        return is_csv(file) and bool(_header(file))
    except ValueError:
        return False


def csv_batches(file: File, wanted: Sequence[str], constants: Constants) -> Iterator[Columns]:
    """Yield a CSV file's rows in batches of text columns, by role. Blank rows are skipped."""
    start, delimiter, names = _header(file)
    selection = ColumnChoice(names, wanted, constants)
    with file.open() as stream:
        stream.seek(start)
        reader = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=1, block_size=_ROW_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=_skip_blank),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.binary()), include_columns=selection.stored
            ),
        )
        for batch in reader:
            try:
                batch = batch.cast(pa.schema(dict.fromkeys(batch.schema.names, pa.string())))
            except pa.ArrowInvalid:
                raise ValueError(_SAVE_AS_UTF8) from None
            filled = np.logical_or.reduce([matches(column, r"\S") for column in batch.columns])
            columns = selection.of(batch.take(to_arrow(np.flatnonzero(filled))))
            for role in ("key", "path"):
                if selection.names.get(role) in selection.stored:
                    columns[role] = pc.utf8_trim_whitespace(columns[role])
            if selection.names.get("raw", "").startswith(" "):  # the writer puts a space after each delimiter
                columns["raw"] = _unpadded(columns["raw"])
            yield columns


def _unpadded(raw: pa.Array) -> pa.Array:
    """Strip the spaces that a writer put after each delimiter, and refuse a quoted cell that follows one."""
    if matches(raw, '^ +"').any():  # Arrow would keep the quotes
        raise ValueError("a quoted cell has a space before it. Remove the spaces after the delimiters")
    return pc.utf8_ltrim(raw, " ")


def _skip_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip() else "skip"


def _header(file: File) -> tuple[int, str, list[str]]:
    """Find the header, and return its offset in the file, its delimiter and its names.

    It is the first line that names two roles or more, since titles and comments may come before it.
    """
    head, start = file.read(0, _HEAD_BYTES), 0
    if b"\0" in head[:4]:
        raise ValueError(_SAVE_AS_UTF8)
    lines = head.splitlines(keepends=True)
    for line in lines:
        for delimiter in _DELIMITERS:
            names = next(csv.reader([line.decode("utf-8-sig", "replace")], delimiter=delimiter), [])
            if len({role_of(name) for name in names} - {None}) > 1:
                return start, delimiter, names
        start += len(line)
    raise ValueError(
        "it has no header that names the columns key, path, offset, size and raw. Its first line is "
        f"{brief(lines[0].decode('utf-8-sig', 'replace').strip())}"
    )
