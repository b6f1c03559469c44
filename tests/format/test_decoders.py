"""Decoders meet hostile bytes, with valid checksums too, and raise only our errors."""

import contextlib
import random
import struct
import tracemalloc

import msgspec
import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import txstore
from tests.support.folders import files, folder_of, reopened
from tests.support.keys import array, commit, noise, put, refer, stored
from txstore._format import envelope, page
from txstore._format.envelope import Kind
from txstore._format.records import Inline, Native, Source, Stamp, Virtual
from txstore._format.rows import Rows

PACK = "chunks/0/ab/0-ab" + "0" * 18
ODD_VALUES = [None, True, -1, 0, 1, 2, 255, 2**31, 2**63 - 1, 2**64 - 1, 0.5, "", "..", b"", b"\xff" * 9, [], [[]], {}]

offsets, lengths = st.integers(0, 2**62 - 1), st.integers(0, 2**40 - 1)
values = st.one_of(
    st.none(),
    st.builds(Inline, st.binary(max_size=20)),
    st.builds(Native, st.just(PACK), offsets, lengths, st.integers(0, 2**64 - 1)),
    st.builds(
        Virtual,
        st.sampled_from([Source("s3://b/f", None, 0), Source("s3://b/g", Stamp(5, "e"), 1)]),
        offsets,
        lengths | st.just(-1),
    ),
)
pages = st.integers(0, 3).flatmap(
    lambda rank: st.dictionaries(st.tuples(*[st.integers(0, 10**18 - 1)] * rank), values, min_size=1, max_size=12)
)


def sealed(kind, size, body):
    fields = struct.pack("<4sBBI", b"TXST", 1, kind, size)
    return fields + envelope.checksum(fields + body).to_bytes(8, "little") + body


def mangled(value, choose):
    """A record with one of its parts replaced, removed, repeated or slightly changed."""
    if isinstance(value, dict) and value:
        key = choose.choice(list(value))
        return value | {key: mangled(value[key], choose)}
    if isinstance(value, list) and value and choose.random() < 0.95:
        at = choose.randrange(len(value))
        return (
            value[:at]
            + choose.choices([[mangled(value[at], choose)], [], [value[at]] * 2], [18, 1, 1])[0]
            + value[at + 1 :]
        )
    if isinstance(value, bytes) and value.startswith(b"TXST"):
        return mangled_envelope(value, choose)
    if isinstance(value, bytes) and value and choose.random() < 0.8:
        at = choose.randrange(len(value))
        return value[:at] + choose.randbytes(1) + value[at + 1 :]
    return choose.choice(
        ODD_VALUES + [value + 1, value - 1] * 5 if isinstance(value, int) and 0 < value < 2**63 else ODD_VALUES
    )


def mangled_envelope(data, choose):
    kind = Kind(data[5])
    return envelope.encode(kind, mangled(msgspec.msgpack.decode(envelope.unwrap(kind, data, "")), choose))


@given(pages)
def test_a_page_holds_any_rows(chunks):
    rows = page.decode(page.encode(Rows.of_values(chunks)), "the page")
    assert {rows.coords(row): rows.value(row) for row in range(len(rows))} == chunks


@settings(max_examples=60)
@given(pages, st.integers())
def test_a_mangled_page_with_a_valid_checksum_is_refused_or_usable(chunks, seed):
    data, choose = page.encode(Rows.of_values(chunks)), random.Random(seed)
    for _ in range(30):
        try:
            rows = page.decode(mangled_envelope(data, choose), "the page")
        except txstore.CorruptionError as error:
            assert "the page" in str(error)
            continue
        found = [(rows.coords(row), rows.value(row)) for row in range(len(rows))]
        assert [coords for coords, _ in found] == sorted({coords for coords, _ in found})
        assert all(value.length == length for (_, value), length in zip(found, rows.length, strict=True) if value)


@given(st.binary(max_size=60), st.booleans())
def test_any_bytes_in_an_envelope_raise_only_our_error(body, compressed):
    for data in (body, sealed(Kind.ROWS, len(body), zstandard.compress(body) if compressed else body)):
        with pytest.raises(txstore.CorruptionError):
            page.decode(data, "the page")


@pytest.mark.parametrize(
    "bomb",
    [
        lambda: sealed(Kind.ROWS, 100, zstandard.compress(bytes(200 << 20))),
        lambda: sealed(Kind.ROWS, 200 << 20, zstandard.compress(bytes(200 << 20))),
        lambda: sealed(Kind.ROWS, 5, zstandard.compress(b"\xdd\xff\xff\xff\xff")),
        lambda: sealed(Kind.ROWS, 100_000, zstandard.compress(b"\x91" * 100_000)),
        lambda: envelope.encode(Kind.ROWS, [2**40, bytes(5), b"", b"", [], []]),
    ],
)
def test_a_small_object_cannot_ask_for_much_memory(bomb):
    data = bomb()
    tracemalloc.start()
    try:
        with pytest.raises(txstore.CorruptionError):
            page.decode(data, "the page")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_writer_never_stores_a_page_that_a_reader_refuses(repo, monkeypatch):
    monkeypatch.setattr(envelope, "MAX_DECODED_BYTES", 2 << 20)
    session, count = put(repo.writable_session(), {"a/zarr.json": array([20_000])}), 10_000
    session.set_chunks("a", coords=np.arange(count), values=[bytes(500)] * count)
    urls = [f"s3://bucket/{number:0>2000}" for number in range(count)]
    session.set_virtual_refs("a", coords=np.arange(count) + count, urls=urls, offsets=[0] * count, lengths=[1] * count)
    session.commit("Heavy rows")
    assert reopened(repo).verify().ok


@pytest.mark.slow
def test_mangled_records_with_valid_checksums_raise_only_our_errors(repo):
    refer(put(repo.writable_session(), {"a/zarr.json": array([9]), "key": noise(0)}), "a", 3, start=5).commit("First")
    repo.create_branch("side")
    commit(repo, {"a/c/0": noise(1), "a/c/1": b"inline"})
    commit(repo, {"a/c/2": noise(2)}, "side")
    folder, choose = folder_of(repo), random.Random(0)
    records = {name: data for name, data in files(folder).items() if data.startswith(b"TXST")}
    uses = [stored, lambda r: r.diff("side", "main"), lambda r: list(r.ancestry()), lambda r: list(r.ops_log())]
    uses += [txstore.Repository.stats, txstore.Repository.verify, lambda r: r.garbage_collect(dry_run=True)]
    uses += [lambda r: r.readonly_session().references("a").read_all(), txstore.Repository.list_sources]
    for name in choose.choices(list(records), k=250):
        (folder / name).write_bytes(mangled_envelope(records[name], choose))
        for use in uses:
            with contextlib.suppress(txstore.TxstoreError):
                use(reopened(repo))
        (folder / name).write_bytes(records[name])
    assert repo.verify().ok
