"""A kerchunk set that was combined from differently packed files is refused, and so is one that cannot be checked."""

import sys

import pytest
import xarray as xr
from kerchunk.combine import MultiZarrToZarr
from kerchunk.df import refs_to_dataframe

from tests.support.archive import packed, read, weather, with_bounds
from tests.support.import_sources import scan
from txstore import Repository, VirtualAccessError, export_kerchunk, import_kerchunk, to_store


def combined(archive, scales):
    paths = [archive.save(weather(4 * number), air=packed(scale)) for number, scale in enumerate(scales)]
    sets = [scan(path, inline_threshold=0) for path in paths]
    joining = {"concat_dims": ["time"], "identical_dims": ["lat", "lon"], "coo_map": {"time": "cf:time"}}
    return paths, MultiZarrToZarr(sets, inline_threshold=0, **joining).translate()


@pytest.mark.parametrize("in_parquet", [False, True])
def test_a_set_that_joins_two_packings_is_refused(tmp_path, session, archive, refused, in_parquet):
    _, references = combined(archive, [0.1, 0.01, 0.1])
    refs_to_dataframe(references, str(tmp_path / "refs.parq"))
    with refused("'air' joins files.*scale_factor is 0.1 in .*0.nc and 0.01 in .*1.nc.*import_files"):
        import_kerchunk(tmp_path / "refs.parq" if in_parquet else references, session.store)


@pytest.mark.parametrize("cause", ["no parser", "damage"])
def test_files_that_fail_to_open_are_not_taken_to_agree(session, archive, refused, monkeypatch, cause):
    paths, references = combined(archive, [0.1, 0.01])
    if cause == "damage":
        paths[1].write_bytes(paths[1].read_bytes()[:100])
    else:
        monkeypatch.setitem(sys.modules, "h5py", None)
    with refused("'air' joins files.*Cannot check .*nc.*check_sources=False"):
        import_kerchunk(references, session.store)


def test_a_set_that_joins_one_packing_reads_as_its_files_do(session, archive):
    paths, references = combined(archive, [0.1, 0.1])
    import_kerchunk(references, session.store)
    xr.testing.assert_equal(read(session).air, xr.concat(map(xr.load_dataset, paths), "time").air)


def test_a_set_whose_packed_files_are_not_allowed_is_refused_unless_checks_are_off(tmp_path, archive):
    paths, references = combined(archive, [0.1, 0.1])
    session = Repository.create(tmp_path / "blind").writable_session()
    with pytest.raises(VirtualAccessError, match="'air' joins files.*0.nc.*allow_virtual.*check_sources=False"):
        import_kerchunk(references, session.store)
    import_kerchunk(scan(paths[0], inline_threshold=0), session.store)
    unchecked = Repository.open(tmp_path / "blind", check_sources=False).writable_session()
    assert import_kerchunk(references, unchecked.store).chunks_found == 7


def test_an_export_of_packed_chunks_from_several_commits_can_be_imported(tmp_path, repo):
    data = weather(0, 400)
    for start, encoding in ((0, {"air": packed() | {"chunks": (200, 2, 3), "compressors": None}}), (200, None)):
        with repo.transaction(message="Add days") as store:
            to_store(data.isel(time=slice(start, start + 200)), store, along="time", encoding=encoding)
    export_kerchunk(repo.readonly_session().store, tmp_path / "out", format="json")
    other = Repository.create(tmp_path / "other", allow_virtual=[repo.url]).writable_session()
    import_kerchunk(tmp_path / "out", other.store)
    assert other.chunk_stats("air").virtual == 2
    xr.testing.assert_allclose(read(other).air, data.air)


def test_time_bounds_that_count_from_each_files_own_date_are_refused(session, archive, refused):
    sets = [scan(archive.save(with_bounds(weather(start))), inline_threshold=0) for start in (0, 4)]
    joining = {"concat_dims": ["time"], "identical_dims": ["lat", "lon"], "coo_map": {"time": "cf:time"}}
    with refused("'time_bnds' joins files.*units is 'days since 2020-01-01.* and 'days since 2020-01-05"):
        import_kerchunk(MultiZarrToZarr(sets, inline_threshold=0, **joining).translate(), session.store)
