"""Which fields make a variable, what it is called, and how it is labelled."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import txstore
from tests.support.grib import decoded
from txstore import import_files

MIDNIGHT = np.datetime64("2024-01-01T00", "h")
RAIN = {"productDefinitionTemplateNumber": 8, "parameterCategory": 1, "parameterNumber": 8, "centre": 7}
RAIN |= {"typeOfStatisticalProcessing": 1}


def flat(data):
    return data.values.reshape(-1, 12)


def hours(times):
    return ((times.values - MIDNIGHT) / np.timedelta64(1, "h")).tolist()


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("name", ["2t", "10u", "msl", "tp"])
@pytest.mark.slow(keep_one_in=3)
def test_names_and_units_are_those_of_cfgrib(session, message, write, variables, opened, edition, name):
    path = write("a.grib", message(f"regular_ll_sfc_grib{edition}", shortName=name))
    import_files(path, session.store)
    [wanted] = xr.load_dataset(path, engine="cfgrib", indexpath="").data_vars.values()
    [(group, _, own)] = [each.rpartition("/") for each in variables()]
    got, level = opened(group)[own], wanted.GRIB_typeOfLevel
    assert (got.name, got.units, got.GRIB_paramId) == (wanted.name, wanted.units, wanted.GRIB_paramId)
    assert (got[level].item(), got.time.values[0]) == (wanted[level].item(), wanted.valid_time.values)
    assert ("grib_parameter" in got.attrs) == (edition == 2)


def test_a_forecast_joins_along_time(session, message, write, opened):
    heat = [message(shortName="2t", step=step) for step in (0, 6, 12)]
    aloft = [[message("regular_ll_pl_grib2", level=level, step=step) for level in (500, 850)] for step in (0, 6, 12)]
    paths = [write("b.grib2", heat[0], *aloft[0]), write("a.grib2", *aloft[2][::-1], *aloft[1], *heat[:0:-1])]
    assert import_files(paths, session.store, along="time").labels_added == 3
    near, above = opened("heightAboveGround_2/instant"), opened("isobaricInhPa/instant")
    assert (hours(near.time), hours(near.reference_time)) == ([0, 6, 12], [0, 0, 0])
    assert_array_equal(near.step, near.time - near.reference_time)
    assert (near.heightAboveGround, above.isobaricInhPa.values.tolist()) == (2, [500, 850])
    assert_array_equal(flat(near.t2m), [*map(decoded, heat)])
    assert_array_equal(flat(above.t), [decoded(each) for step in aloft for each in step])


@pytest.mark.parametrize("along", [None, "reference_time"])
def test_runs_that_share_a_time_lie_by_run_and_step(session, refused, message, write, opened, along):
    fields = [message(dataTime=100 * run, step=step) for run in (0, 6) for step in (0, 6)]
    with refused("several runs for one time.*reference_time"):
        import_files(write("a.grib2", *fields), session.store, along="time")
    paths = [write("a.grib2", *fields[:2]), write("b.grib2", *fields[2:])] if along else write("a.grib2", *fields)
    import_files(paths, session.store, along=along)
    data = opened().t
    assert (data.dims[:2], hours(data.time)) == (("reference_time", "step"), [[0, 6], [6, 12]])
    assert_array_equal(flat(data), [*map(decoded, fields)])


@pytest.mark.parametrize(
    ("unit", "count", "valid"),
    [
        (1, -6, "2023-12-31T18"),
        (255, 0, "2024-01-01"),
        (0, 90, "2024-01-01T01:30"),
        (13, 75, "2024-01-01T00:01:15"),
        (3, 2, "2024-03-01"),
    ],
)
def test_leads_in_any_unit(session, message, write, opened, unit, count, valid):
    import_files(write("a.grib2", message(indicatorOfUnitOfTimeRange=unit, forecastTime=count)), session.store)
    assert opened().time.values[0] == np.datetime64(valid)


PERIODS = {
    "totals": (["0-3", "0-6", "0-9"], {"accum": [[0, 3], [0, 6], [0, 9]]}),
    "a row": (["0-6", "6-12", "12-18"], {"accum6h": [[0, 6], [6, 12], [12, 18]]}),
    "two lengths": (["3-6", "6-12"], {"accum3h": [[3, 6]], "accum6h": [[6, 12]]}),
    "both": (["0-6", "6-12 0-12"], {"accum": [[0, 6], [0, 12]], "accum6h": [[0, 6], [6, 12]]}),
    "emptied every 6 hours": (["0-3", "0-6", "6-9"], {"accum3h": [[0, 3], [6, 9]], "accum6h": [[0, 6]]}),
}


@pytest.mark.parametrize("case", PERIODS)
def test_periods_of_other_lengths_stay_apart(session, message, write, opened, variables, case):
    files, expected = PERIODS[case]
    fields = {steps: message(**RAIN, stepRange=steps) for file in files for steps in file.split()}
    paths = [write(f"{at}.grib2", *map(fields.get, file.split())) for at, file in enumerate(files)]
    import_files(paths, session.store, along="time")
    assert variables() == [f"surface/{group}/tp" for group in expected]
    for group, bounds in expected.items():
        data = opened(f"surface/{group}")
        assert hours(data.time_bounds) == bounds
        assert_array_equal(flat(data.tp), [decoded(fields[f"{start}-{end}"]) for start, end in bounds])


def test_the_first_period_of_a_later_run_goes_on_with_a_stored_row(session, message, write, opened, variables):
    import_files(
        write("a.grib2", *(message(**RAIN, stepRange=each) for each in ("0-6", "6-12"))), session.store, along="time"
    )
    import_files(write("b.grib2", message(**RAIN, dataTime=1200, stepRange="0-6")), session.store, along="time")
    assert variables() == ["surface/accum6h/tp"]
    assert hours(opened("surface/accum6h").time_bounds) == [[0, 6], [6, 12], [12, 18]]


def test_members_are_a_dimension_and_absent_messages_are_nan(session, message, write, opened):
    places = [(1, 0), (2, 0), (2, 6)]
    one, two, late = (message(productDefinitionTemplateNumber=1, number=number, step=step) for number, step in places)
    import_files(write("a.grib2", late, two, one, one), session.store)
    data = opened().t
    assert data.number.values.tolist() == [1, 2]
    assert_array_equal(flat(data), [decoded(one), decoded(two), np.full(12, np.nan), decoded(late)])


def layer(kind, top, bottom, factor=0):
    keys = {"typeOfFirstFixedSurface": kind, "typeOfSecondFixedSurface": kind}
    for which, value in (("First", top), ("Second", bottom)):
        keys |= {f"scaleFactorOf{which}FixedSurface": factor, f"scaledValueOf{which}FixedSurface": value}
    return keys


def level(kind, value, factor=0):
    return {
        "typeOfFirstFixedSurface": kind,
        "scaleFactorOfFirstFixedSurface": factor,
        "scaledValueOfFirstFixedSurface": value,
    }


def test_layers_that_follow_each_other_are_a_dimension(session, message, write, opened):
    import_files(write("a.grib2", message(**layer(106, 0, 10, 2)), message(**layer(106, 10, 40, 2))), session.store)
    data = opened("depthBelowLandLayer/instant")
    assert [data.depthBelowLandLayer.values.tolist(), data.depthBelowLandLayer_end.values.tolist()] == [
        [0, 0.1],
        [0.1, 0.4],
    ]


def test_a_level_may_be_negative(session, message, write, opened):
    import_files(write("a.grib2", *(message(**level(109, each, 9)) for each in (2000, 2**31 + 2000))), session.store)
    assert opened("potentialVorticity/instant").potentialVorticity.values.tolist() == [-2e-6, 2e-6]


def probability(kind, lower, upper):
    limits = {"scaledValueOfLowerLimit": lower, "scaledValueOfUpperLimit": upper}
    limits |= {"scaleFactorOfLowerLimit": 7, "scaleFactorOfUpperLimit": 7}
    return {"productDefinitionTemplateNumber": 5, "probabilityType": kind, **limits}


def chemical(kind):
    return {
        "productDefinitionTemplateNumber": 40,
        "parameterCategory": 20,
        "parameterNumber": 190,
        "constituentType": kind,
    }


def nested(hours):
    ranges = {"typeOfStatisticalProcessing": [0, 2], "indicatorOfUnitForTimeRange": [1, 1]}
    return {"productDefinitionTemplateNumber": 8, "numberOfTimeRange": 2, **ranges, "lengthOfTimeRange": [24, hours]}


def first_edition(definition, **keys):
    return {"sample": "regular_ll_sfc_grib1", "localDefinitionNumber": definition, **keys}


DIFFERENT = {
    "parameters with no name": [{"parameterNumber": 190}, {"parameterNumber": 191}],
    "levels": [level(107, 320), level(107, 330)],
    "levels of an unknown kind": [level(240, 1), level(241, 1)],
    "layers from one level": [layer(103, 0, 1000), layer(103, 0, 6000)],
    "sides of a limit": [probability(0, 5, 5), probability(1, 5, 5)],
    "upper limits": [probability(2, 1, 5), probability(2, 1, 6)],
    "mean and spread": [{"productDefinitionTemplateNumber": 2, "derivedForecast": each} for each in (0, 4)],
    "an analysis and its error": [{"typeOfGeneratingProcess": each} for each in (0, 7)],
    "a member and a single forecast": [{}, {"productDefinitionTemplateNumber": 1, "number": 1}],
    "chemicals": [chemical(0), chemical(5)],
    "pressures within a hectopascal": [level(100, 100), level(100, 150)],
    "ranges within a period": [nested(1), nested(6)],
    "sides of a limit in GRIB1": [first_edition(5, marsType="ep", thresholdIndicator=each) for each in (1, 2)],
    "statistics in GRIB1": [first_edition(16, marsType=each) for each in ("fc", "fcstdev")],
    "quantiles in GRIB1": [first_edition(19, marsType="cd", number=1, totalNumber=each) for each in (3, 100)],
    "means of a day and of a month": [
        first_edition(1, timeRangeIndicator=123, P2=6, numberIncludedInAverage=each) for each in (4, 124)
    ],
    "grids": [{}, {"latitudeOfFirstGridPointInDegrees": 46, "jScansPositively": 1}],
    "only their values": [{}, {}],
}


@pytest.mark.parametrize("case", [case for case in DIFFERENT if case != "levels"])
@pytest.mark.slow(keep_one_in=3)
def test_different_things_in_one_file_are_two_variables(session, message, write, opened, variables, case):
    fields = [message(**keys) for keys in DIFFERENT[case]]
    import_files(write("a.grib2", *fields), session.store)
    found = [opened(group)[name].values.ravel() for group, _, name in (each.rpartition("/") for each in variables())]
    assert_array_equal(sorted(found, key=lambda each: each[0]), sorted(map(decoded, fields), key=lambda each: each[0]))


@pytest.mark.parametrize("case", [case for case in DIFFERENT if case != "only their values"])
@pytest.mark.slow(keep_one_in=3)
def test_different_things_in_two_files_are_never_one_series(session, message, write, variables, case):
    paths = [write(f"{at}.grib2", message(**keys, dataTime=100 * at)) for at, keys in enumerate(DIFFERENT[case])]
    try:
        import_files(paths, session.store, along="time")
    except txstore.TxstoreError as error:
        assert "differs" in str(error) or "would have no data" in str(error)
    else:
        assert len(variables()) == 2


def test_a_pressure_keeps_its_pascals(session, message, write, variables):
    import_files(write("a.grib2", *(message(**level(100, each)) for each in (50000, 101325))), session.store)
    assert variables() == ["isobaricInPa_101325/instant/t", "isobaricInhPa_500/instant/t"]


def test_hybrid_levels_keep_their_coefficients_and_join_only_their_own(session, refused, message, write, opened):
    fields = [message(**level(105, 2), PVPresent=1, pv=[0.0, 1.0] * count, step=count) for count in (3, 4)]
    import_files(write("a.grib2", fields[0]), session.store, along="time")
    assert opened("hybrid_2/instant").t.GRIB_pv == [0, 1] * 3
    with refused("its GRIB_pv is"):
        import_files(write("b.grib2", fields[1]), session.store, along="time")
    with refused("hybrid levels of two models"):
        import_files(write("c.grib2", *fields), session.store, group="both")


@pytest.mark.parametrize("is_one_file", [False, True])
def test_forecasts_for_the_times_of_analyses_have_a_group_of_their_own(session, message, write, opened, is_one_file):
    for day in (20240101, 20240102):
        fields = [message(shortName="sp", dataDate=day, dataTime=1200), message(dataDate=day, dataTime=600, step=6)]
        paths = [write(f"{day}", *fields)] if is_one_file else [write(f"{day}{at}", fields[at]) for at in (0, 1)]
        import_files(paths, session.store, along="time")
    analyses, forecasts = opened().sp, opened("surface/instant_forecast").t
    assert hours(analyses.time) == hours(forecasts.time) == hours(analyses.reference_time) == [12, 36]
    assert hours(forecasts.reference_time) == [6, 30]


def test_an_analysis_may_lack_the_groups_of_periods(session, message, write, opened):
    files = [[message(step=0)], *([message(step=end), message(**RAIN, stepRange=f"0-{end}")] for end in (3, 6))]
    import_files([write(f"{at}.grib2", *each) for at, each in enumerate(files)], session.store, along="time")
    assert (hours(opened().time), hours(opened("surface/accum").time)) == ([0, 3, 6], [3, 6])


def test_a_row_of_periods_names_the_place_of_its_first(session, message, write):
    import_files(write("a.grib2", message(**RAIN, stepRange="0-6")), session.store, along="time")
    report = import_files(write("b.grib2", message(**RAIN, stepRange="6-12")), session.store, along="time")
    assert "imported earlier is in '/surface/accum/tp'" in str(report)


def test_a_series_cannot_take_two_messages_for_one_place(session, refused, message, write):
    with refused("two messages for one place"):
        import_files(write("a.grib2", message(), message()), session.store, along="time")


def test_thresholds_are_a_dimension_and_a_probability_lacks_their_units(session, message, write, opened):
    import_files(write("a.grib2", *(message(**probability(1, 0, upper)) for upper in (28, 56))), session.store)
    data = opened("surface/instant_probability_above").t
    assert (data.threshold.values.tolist(), data.attrs.get("units"), data.GRIB_units) == ([2.8e-6, 5.6e-6], None, "K")


@pytest.fixture
def runs(message, write):
    """`runs(hour, *names)` writes the forecast for noon from that hour's run."""

    def save(hour, *names):
        fields = [message("regular_ll_pl_grib2", shortName=name, dataTime=100 * hour, step=12 - hour) for name in names]
        return write(f"{hour}{''.join(names)}.grib2", *fields)

    return save


def test_replacing_one_variable_never_relabels_another(session, refused, runs, opened):
    import_files(runs(0, "t", "u"), session.store, along="time")
    with refused("/u' would get a value of 'reference_time' that is not its own"):
        import_files(runs(6, "t"), session.store, along="time", existing="replace")
    import_files(runs(0, "t"), session.store, along="time", existing="replace")
    import_files([runs(6, "t"), runs(6, "u")], session.store, along="time", existing="replace")
    assert hours(opened("isobaricInhPa_1000/instant").reference_time) == [6]


@pytest.mark.parametrize("existing", ["skip", "replace"])
def test_variables_of_two_runs_do_not_share_a_step(session, refused, runs, existing):
    with refused("not its own"):
        import_files([runs(0, "t"), runs(6, "u")], session.store, along="time", existing=existing)
