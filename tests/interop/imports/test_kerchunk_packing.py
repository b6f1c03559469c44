"""A kerchunk set that was combined from differently packed files is refused, where those files may be looked at."""

import pytest
import xarray as xr
from kerchunk.combine import MultiZarrToZarr
from kerchunk.df import refs_to_dataframe

from tests.support.archive import packed, read, weather
from tests.support.import_sources import scan
from txstore import import_kerchunk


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


def test_a_set_that_joins_one_packing_reads_as_its_files_do(session, archive):
    paths, references = combined(archive, [0.1, 0.1])
    import_kerchunk(references, session.store)
    xr.testing.assert_equal(read(session).air, xr.concat(map(xr.load_dataset, paths), "time").air)
