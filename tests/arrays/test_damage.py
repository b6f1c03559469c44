"""Damage is never read as data, whichever part of a chunk is read, and by whichever path."""

import bz2
import gzip
import lzma
import tracemalloc
import zlib

import numcodecs
import numpy as np
import obstore
import pytest
import zarr

import txstore
from tests.arrays.test_planned import by_engine, by_pipeline, by_zarr, create
from tests.support.folders import folder_of, reopened
from tests.support.keys import get, put
from tests.support.metered import metered
from txstore._format import blocks

OPENERS = [by_engine, by_pipeline, by_zarr]
VALUES = np.random.default_rng(0).integers(1, 256, (40, 3000), np.uint8)
LARGE = np.tile(VALUES, 80)


def only_pack(repo):
    return max((path for path in folder_of(repo).rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


def flip(path, position):
    with path.open("r+b") as file:
        file.seek(position)
        byte = file.read(1)
        file.seek(position)
        file.write(bytes([byte[0] ^ 4]))


def sharded(repo, rows=40, **layout):
    return create(repo, VALUES[:rows], chunks=(1, 3000), shards=(rows, 3000), compressors=None, **layout)


@pytest.mark.parametrize("rows", [4, 40], ids=["one block", "many blocks"])
@pytest.mark.parametrize("opener", OPENERS)
def test_no_flipped_bit_in_a_shard_is_returned(repo, opener, rows):
    pack = only_pack(sharded(repo, rows))
    size, refusals = pack.stat().st_size, 0
    for position in [*range(0, size, size // 20), *range(size - 900, size, 150)]:
        flip(pack, position)
        row = min(position // 3000, rows - 1)
        try:
            assert np.asarray(opener(reopened(repo).readonly_session())[row]).tolist() == VALUES[row].tolist()
        except txstore.CorruptionError:
            refusals += 1
        flip(pack, position)
    assert refusals >= 20


@pytest.mark.parametrize("opener", OPENERS)
def test_damage_in_a_shard_spares_the_inner_chunks_far_from_it(repo, opener):
    flip(only_pack(sharded(repo)), 10)
    assert np.array_equal(opener(reopened(repo).readonly_session())[20], VALUES[20])


def without_trailers(repo, monkeypatch, values):
    with monkeypatch.context() as patch:
        patch.setattr(blocks, "needs_trailer", lambda *_, **__: False)
        return create(repo, values, chunks=(1, values.shape[1]), shards=values.shape, compressors=None)


def bytes_to_read(repo, opener, values):
    with metered(repo) as (counted, usage):
        array = opener(counted.readonly_session())
        assert all(np.array_equal(array[row], values[row]) for row in (3, 30, 17))
    return sum(usage.reads_in("chunks"))


@pytest.mark.parametrize("values", [VALUES, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("opener", OPENERS)
def test_a_shard_without_checksums_of_its_blocks_is_read_whole_once_to_check_it(repo, opener, values, monkeypatch):
    without_trailers(repo, monkeypatch, values)
    assert values.size < bytes_to_read(repo, opener, values) < 1.5 * values.size
    flip(only_pack(repo), 39 * values.shape[1])
    with pytest.raises(txstore.CorruptionError):
        np.asarray(opener(reopened(repo).readonly_session())[39])


def test_repacking_adds_the_checksums_to_large_shards_and_leaves_large_chunks_alone(repo, monkeypatch):
    without_trailers(repo, monkeypatch, LARGE)
    with monkeypatch.context() as patch, repo.transaction(message="A plain array") as store:
        patch.setattr(blocks, "needs_trailer", lambda *_, **__: False)
        zarr.create_array(store, name="plain", data=LARGE, chunks=LARGE.shape, compressors=None, dimension_names="yx")
    assert repo.repack().packs == 1
    assert bytes_to_read(repo, by_engine, LARGE) < LARGE.size / 8
    assert repo.repack().packs == 0


@pytest.mark.parametrize("way", ["fork", "repack", "bulk", "clone"])
def test_a_shard_is_read_in_parts_and_checked_however_it_came(repo, tmp_path, way):
    wide = np.tile(VALUES, 3)
    create(repo, wide // 2, chunks=(1, 9000), shards=(40, 9000), compressors=None)
    session = repo.writable_session()
    if way == "fork":
        by_zarr(fork := session.fork())[:] = wide
        session.merge(fork)
    else:
        by_zarr(other := repo.writable_session())[:] = wide
        session.set_chunks("a", coords=[[0, 0]], values=[get(other, "a/c/0/0")])
    session.commit("Write")
    if way == "repack":
        repo.repack()
    if way == "clone":
        repo.clone(tmp_path / "clone", rev="main")
        repo = txstore.Repository.open(tmp_path / "clone")
    with metered(repo) as (counted, usage):
        assert np.array_equal(by_engine(counted.readonly_session())[7], wide[7])
    assert sum(size for _, size in usage.reads) < wide.size / 8
    [row] = repo.readonly_session().references("a").read_all().to_pylist()
    flip(folder_of(repo) / row["path"].removeprefix(f"{repo.url}/"), row["offset"] + 5)
    with pytest.raises(txstore.CorruptionError):
        by_engine(reopened(repo).readonly_session())[0].load()


@pytest.mark.parametrize("opener", OPENERS[:2])
def test_what_a_codecs_own_checksum_finds_is_a_corruption_error(repo, opener):
    session = create(repo, VALUES, chunks=(1, 3000), shards=(4, 3000), compressors=zarr.codecs.Crc32cCodec())
    session = session.writable_session()
    put(session, {"a/c/0/0": b"\0" + get(session, "a/c/0/0")[1:]})
    with pytest.raises(txstore.CorruptionError, match="chunk of /a"):
        np.asarray(opener(session)[0])


BOMBS = {
    "zlib": (numcodecs.Zlib(), zlib.compress),
    "gzip": (numcodecs.GZip(), gzip.compress),
    "bz2": (numcodecs.BZ2(), bz2.compress),
    "lzma": (numcodecs.LZMA(), lambda data: lzma.compress(data, preset=0)),
    **{codec.codec_id: (codec, codec.encode) for codec in (numcodecs.Zstd(), numcodecs.Blosc(), numcodecs.LZ4())},
}


@pytest.mark.parametrize(("codec", "compress"), BOMBS.values(), ids=BOMBS)
def test_a_chunk_is_not_inflated_beyond_what_it_can_hold(repo, codec, compress):
    session = repo.writable_session()
    zarr.create_array(session.store, name="a", shape=(8,), dtype="u1", zarr_format=2, compressors=codec)
    put(session, {"a/0": bytes(compress(bytes(16 << 20)))})
    array = by_pipeline(session)
    tracemalloc.start()
    try:
        with pytest.raises(txstore.CorruptionError, match="more than a chunk of that shape can hold"):
            array[:]
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.slow(keep_one_in=4)
@pytest.mark.parametrize("location", ["local", "s3"], indirect=True)
@pytest.mark.parametrize("opener", [by_pipeline, by_zarr])
def test_writing_a_damaged_chunk_again_mends_it(location, opener):
    values = np.random.default_rng(1).integers(1, 256, (64, 100_000), np.uint8)
    create(location.create(), values, chunks=(1, 100_000), compressors=None)
    objects = location.objects()
    for name in (name for name in location.sizes() if name.startswith("chunks/")):
        obstore.put(objects, name, b"\0" + bytes(obstore.get(objects, name).bytes())[1:])
    with pytest.raises(txstore.CorruptionError):
        by_zarr(location.open().readonly_session())[:]
    with location.open().transaction(message="Write it again") as store:
        opener(store.session)[:] = values
    assert np.array_equal(by_zarr(location.open().readonly_session())[:], values)
