"""What ecCodes says of a field, apart from where its points lie."""

from __future__ import annotations

import re
from typing import Any

import eccodes
import numpy as np

from txstore._arrays.grib_values import Handle
from txstore._formats.files.grib.inventory import INSTANT, Level, Product

_UNKNOWN = (None, "", "unknown", "undef", "~")
_NO_SURFACE = 255
_SIGN_BIT = 1 << 31
_LEVEL_UNITS = {
    "isobaricInhPa": "hPa",
    "isobaricInPa": "Pa",
    "isobaricLayerInPa": "Pa",
    "theta": "K",
    "isothermal": "K",
    "sigma": "1",
}
_LEVEL_UNITS |= dict.fromkeys(["heightAboveGround", "heightAboveGroundLayer", "heightAboveSea", "depthBelowSea"], "m")
_LEVEL_UNITS["potentialVorticity"] = "K m2 kg-1 s-1"
_CELL_METHODS = {"accum": "sum", "avg": "mean", "max": "maximum", "min": "minimum"}
_LABEL_KEYS = {
    "percentile": ("percentileValue",),
    "directionNumber": ("directionNumber", "waveDirectionNumber"),
    "frequencyNumber": ("frequencyNumber", "waveFrequencyNumber"),
}

# GRIB2's code tables 4.7, 4.3 and 4.9, and the types of ECMWF's GRIB1.
_OF_ENSEMBLE = {0: "mean", 2: "std", 4: "spread", 8: "minimum", 9: "maximum"}
_OF_PROCESS = {6: "error", 7: "error"}
_OF_PROBABILITY = {0: "below", 1: "above", 2: "between", 3: "above", 4: "below"}
_BY_UPPER_LIMIT = (1, 4)
_OF_DATA_TYPE = {"em": "mean", "es": "spread"}
_PLAIN_DATA_TYPES = (*_UNKNOWN, "an", "fc", "cf", "pf", "fg", "ia", "oi", "3v", "4v")
_KEYS_OF_NCEPS_ENSEMBLES = ("productIdentifier", "type", "identificationNumber")
_OF_SEVERAL_FIELDS = range(113, 126)
"""GRIB1's kinds of time that average or add up a number of fields."""
_PRESSURE, _VORTICITY = 100, 109
_IN_PASCALS = {"isobaricInhPa": "isobaricInPa", "isobaricLayer": "isobaricLayerInPa"}

# The keys of a product's section that are known not to tell one variable from another, or that have their own place.
# Any other does, so that a template which we have never seen cannot join two things as one.
_NOT_A_DETAIL = re.compile(
    r"productDefinitionTemplateNumber|parameterCategory|parameterNumber|pv|.*[pP]adding.*"
    r"|.*GeneratingProcess.*|generatingProcessIdentifier|backgroundProcess|.*AfterDataCutoff.*|.*OfModelVersion"
    r"|forecastTime|indicatorOfUnit.*|.*OfEndOfOverallTimeInterval|.*TimeIncrement|timeIncrement|lengthOfTimeRange"
    r"|numberOfTimeRanges?|numberOfMissingInStatisticalProcess|scale.*FixedSurface"
    r"|typeOfEnsembleForecast|perturbationNumber|numberOfForecastsInEnsemble|derivedForecast|percentileValue"
    r"|forecastProbabilityNumber|totalNumberOfForecastProbabilities|probabilityType|scale.*(Lower|Upper)Limit"
    r"|wave(Direction|Frequency)Number"
)
_MOST_REMEMBERED = 4096

# Code table 4.4. GRIB1 differs in its code for a second, and in having quarters and halves of an hour.
_SECONDS = {0: 60, 1: 3600, 2: 86400, 10: 3 * 3600, 11: 6 * 3600, 12: 12 * 3600, 13: 1, 14: 900, 15: 1800, 254: 1}
_MONTHS = {3: 1, 4: 12, 5: 120, 6: 360, 7: 1200}


def parameter_code(field: Handle) -> str:
    """Return the discipline, category and number of GRIB2, or the table and number of GRIB1, with dots between."""
    is_first_edition = field.get("edition") == 1
    keys = ("table2Version", "indicatorOfParameter")
    numbers = map(field.get, keys if is_first_edition else ("discipline", "parameterCategory", "parameterNumber"))
    return ".".join(str(255 if number is None else number) for number in numbers)


class Products:
    """Describes fields. It remembers what ecCodes is slow to look up."""

    def __init__(self) -> None:
        self._parameters: dict[tuple[Any, ...], tuple[str, dict[str, Any]]] = {}
        self._detail_keys: dict[tuple[int, int], list[str]] = {}
        self._last_coefficients: tuple[float, ...] = ()

    def describe(self, field: Handle) -> tuple[Product, tuple[float, ...]]:
        """Return a field's product, and its labels along that product's dimensions."""
        if len(self._parameters) + len(self._detail_keys) > _MOST_REMEMBERED:
            self._parameters.clear()
            self._detail_keys.clear()
        name, attributes = self._parameter(field)
        step_type, level_type = field.get("stepType", str) or INSTANT, _level_type(field)
        attributes = attributes | {"GRIB_typeOfLevel": level_type, "GRIB_stepType": step_type}
        attributes["GRIB_gridType"] = field.get("gridType", str)
        if (is_relative := field.get("uvRelativeToGrid")) is not None:
            attributes["GRIB_uvRelativeToGrid"] = is_relative
        if level_type.startswith("hybrid") and field.get("NV"):
            attributes["GRIB_pv"] = self._coefficients(field)
        if step_type in _CELL_METHODS:
            attributes["cell_methods"] = f"time: {_CELL_METHODS[step_type]}"

        labels, details = _labels(field), self._details(field)
        if (probability := field.get("probabilityType")) is not None:
            labels["threshold"] = _limit(field, "Upper" if probability in _BY_UPPER_LIMIT else "Lower")
            if _OF_PROBABILITY.get(probability, "between") == "between":
                details["upperLimit"] = f"{_limit(field, 'Upper'):g}"
            if attributes.get("units") != "%":  # ecCodes then gives those of the quantity, which only the limit has
                attributes = {key: value for key, value in attributes.items() if key not in ("units", "standard_name")}
        if not attributes["GRIB_paramId"]:  # a local code means something else at each centre
            details["centre"] = str(field.get("centre"))
        if details:
            attributes["grib_product"] = " ".join(f"{key}={value}" for key, value in details.items())

        details |= {"parameter": parameter_code(field), "paramId": str(attributes["GRIB_paramId"])}
        product = Product(
            name,
            step_type,
            _statistic(field),
            level_type,
            _LEVEL_UNITS.get(level_type),
            tuple(details.items()),
            tuple(labels),
            attributes,
        )
        return product, tuple(labels.values())

    def _parameter(self, field: Handle) -> tuple[str, dict[str, Any]]:
        """Return cfgrib's name for a field's parameter, and its attributes. An unknown one goes by its code."""
        code, identifier = parameter_code(field), field.get("paramId") or 0
        if (key := (code, identifier, field.get("centre"), field.get("tablesVersion"))) not in self._parameters:
            attributes: dict[str, Any] = {"GRIB_paramId": identifier}
            for own, keys in {
                "long_name": ("name", "parameterName"),
                "units": ("units", "parameterUnits"),
                "standard_name": ("cfName",),
                "GRIB_shortName": ("shortName",),
                "GRIB_units": ("units",),
                "GRIB_centre": ("centre",),
            }.items():
                attributes |= {own: text} if (text := _first_known(field, keys)) else {}
            if field.get("edition") == 2:
                attributes["grib_parameter"] = code
            name = _first_known(field, ("cfVarName", "shortName")) or f"var{code.replace('.', '_')}"
            self._parameters[key] = name.replace("/", "_"), attributes
        return self._parameters[key]

    def _coefficients(self, field: Handle) -> tuple[float, ...]:
        """Return the coefficients of hybrid levels. Fields that have the same ones share them."""
        if (found := tuple(eccodes.codes_get_array(field.id, "pv").tolist())) != self._last_coefficients:
            self._last_coefficients = found
        return self._last_coefficients

    def _details(self, field: Handle) -> dict[str, str]:
        if field.get("edition") == 1:
            return _details_of_first_edition(field)
        layout = (field.get("productDefinitionTemplateNumber"), field.get("section4Length"))
        if layout not in self._detail_keys:
            self._detail_keys[layout] = [key for key in _product_keys(field) if not _NOT_A_DETAIL.fullmatch(key)]
        details = {key: _numbers(field, key) for key in self._detail_keys[layout]}
        if (field.get("numberOfTimeRange") or 0) > 1:  # the first is its period, and the others lie within that
            for key in ("lengthOfTimeRange", "indicatorOfUnitForTimeRange"):
                details[key] = _numbers(field, key).partition(",")[2]
        return details


def _details_of_first_edition(field: Handle) -> dict[str, str]:
    """GRIB1 has no templates. Its centres put what else there is to say in sections of their own."""
    data_type = field.get("dataType", str)
    details = {"dataType": "plain" if data_type in _PLAIN_DATA_TYPES else data_type}
    if field.get("quantile", str):
        details["quantiles"] = str(field.get("totalNumber"))
    if field.get("productIdentifier") is not None:
        keys = _KEYS_OF_NCEPS_ENSEMBLES[: 1 if "number" in _labels(field) else None]
        details |= {key: str(field.get(key)) for key in keys}
    if field.get("timeRangeIndicator") in _OF_SEVERAL_FIELDS:
        count = (field.get("numberIncludedInAverage") or 0) + (
            field.get("numberMissingFromAveragesOrAccumulations") or 0
        )
        hours = count * (field.get("P2") or 0) * _SECONDS.get(field.get("unitOfTimeRange"), 0) / 3600
        details["over"] = f"{round(hours / 730.5)}mo" if hours >= 28 * 24 else f"{hours:g}h"
    return details


def _first_known(field: Handle, keys: tuple[str, ...]) -> str | None:
    """Return the first text that says something. For a code that is not in its table, ecCodes gives just the code."""
    for key in keys:
        text = field.get(key, str)
        if text not in _UNKNOWN and not (key.startswith("parameter") and text == str(field.get("parameterNumber"))):
            return str(text)
    return None


def _product_keys(field: Handle) -> list[str]:
    keys = field.keys(only_coded=True)
    return list(dict.fromkeys(keys[keys.index("productDefinitionTemplateNumber") : keys.index("section5Length")]))


def _numbers(field: Handle, key: str) -> str:
    if eccodes.codes_get_size(field.id, key) > 1 and eccodes.codes_get_native_type(field.id, key) in (int, float):
        return ",".join(map(str, eccodes.codes_get_array(field.id, key).tolist()))
    number = field.get(key, float)
    return "none" if number is None else f"{number:.15g}"


def _labels(field: Handle) -> dict[str, float]:
    member = field.get("perturbationNumber")
    labels = {"number": field.get("number") if member is None and field.get("edition") == 1 else member}
    for name, keys in _LABEL_KEYS.items():
        labels[name] = next((label for key in keys if (label := field.get(key)) is not None), None)
    return {name: label for name, label in labels.items() if label is not None}


def _scaled(field: Handle, name: str) -> float | None:
    """Return a number that is coded as a value and a factor. For a surface, ecCodes takes the sign for a digit."""
    value, factor = field.get(f"scaledValueOf{name}"), field.get(f"scaleFactorOf{name}")
    if value is None:
        return None
    return float(f"{_SIGN_BIT - value if value > _SIGN_BIT else value}e{-(factor or 0)}")


def _limit(field: Handle, which: str) -> float:
    return _scaled(field, f"{which}Limit") or 0.0


def _statistic(field: Handle) -> str:
    is_first_edition = field.get("edition") == 1
    words = [
        _OF_DATA_TYPE.get(field.get("dataType", str), "")
        if is_first_edition
        else _OF_PROCESS.get(field.get("typeOfGeneratingProcess"), "")
    ]
    if not is_first_edition and (derived := field.get("derivedForecast")) is not None:
        words.append(_OF_ENSEMBLE.get(derived, f"derived{derived}"))
    if (probability := field.get("probabilityType")) is not None:
        words.append(f"probability_{_OF_PROBABILITY.get(probability, probability)}")
    if field.get("percentileValue") is not None:
        words.append("percentile")
    return "_".join(filter(None, words))


# Levels


def _level_type(field: Handle) -> str:
    """Return ecCodes' name for the kind of level, or else one made of its code.

    ecCodes cuts pressures to whole hectopascals, so any others go by the name of a kind that is in pascals.
    """
    name = field.get("typeOfLevel", str)
    if name in _IN_PASCALS and _has_odd_pressure(field):
        return _IN_PASCALS[name]
    if name not in _UNKNOWN:
        return str(name)
    return f"level{field.get('typeOfFirstFixedSurface') or field.get('indicatorOfTypeOfLevel') or _NO_SURFACE}"


def level_of(field: Handle, level_type: str) -> Level:
    if field.get("edition") == 1:
        if level_type == "potentialVorticity":
            return Level(float(f"{field.get('level') or 0}e-9"), None)
        top, bottom = field.get("topLevel", float), field.get("bottomLevel", float)
        return Level(field.get("level", float) or 0.0, None if top == bottom else bottom)
    is_layer = field.get("typeOfSecondFixedSurface") not in (None, _NO_SURFACE)
    end = _surface(field, level_type, "bottomLevel", "Second") if is_layer else None
    return Level(_surface(field, level_type, "level", "First") or 0.0, end)


def _has_odd_pressure(field: Handle) -> bool:
    return field.get("edition") == 2 and any(
        (_scaled(field, f"{which}FixedSurface") or 0) % 100 for which in ("First", "Second")
    )


def _surface(field: Handle, level_type: str, key: str, which: str) -> float | None:
    """Return a surface as ecCodes gives it, unless that loses its sign or its fraction."""
    coded, kind = _scaled(field, f"{which}FixedSurface"), field.get(f"typeOf{which}FixedSurface")
    if coded is None or coded < 0 or kind == _VORTICITY:
        return coded
    if kind == _PRESSURE:
        return coded / 100 if level_type in _IN_PASCALS else coded
    level = field.get(key, float)
    return None if level is None else float(f"{level:.12g}")


# Times


def times_of(field: Handle, step_type: str) -> tuple[int, int, int]:
    """Return the start of a field's run, the start of its period and the time that it is valid for.

    ecCodes drops seconds, takes every month for 30 days, and loops on a lead with no unit. Those are counted here.
    """
    reference = _moment(field.get("dataDate"), field.get("dataTime")) + (field.get("second") or 0)
    unit = field.get("indicatorOfUnitOfTimeRange" if field.get("edition") == 2 else "unitOfTimeRange")
    is_instant = step_type == INSTANT
    if field.get("edition") == 2:
        start = _after(reference, field.get("forecastTime") or 0, unit)
        if is_instant and (unit not in _SECONDS or start % 60):
            return reference, start, start
    elif unit in _MONTHS:
        start = _after(reference, field.get("P1") or 0, unit)
        return reference, start, start if is_instant else _after(reference, field.get("P2") or 0, unit)
    else:
        start = _after(reference, field.get("startStep") or 0, field.get("stepUnits"))
    time = _moment(field.get("validityDate"), field.get("validityTime"))
    time += field.get("secondOfEndOfOverallTimeInterval") or 0
    return reference, time if is_instant else start, time


def _moment(date: int | None, clock: int | None) -> int:
    if date is None or clock is None:
        raise ValueError("it has no date")
    try:
        day = np.datetime64(f"{date // 10000:04}-{date // 100 % 100:02}-{date % 100:02}", "s")
    except ValueError:
        raise ValueError(f"its date, {date}, is not in the calendar") from None
    return int(day.astype(np.int64)) + clock // 100 * 3600 + clock % 100 * 60


def _after(moment: int, count: int, unit: int | None) -> int:
    if not count:
        return moment
    if unit in _SECONDS:
        return moment + count * _SECONDS[unit]
    if unit not in _MONTHS:
        raise ValueError("its lead has no unit")
    start = np.datetime64(moment, "s")
    month = start.astype("M8[M]")
    later = (month + np.timedelta64(count * _MONTHS[unit], "M")).astype("M8[s]")
    return int((later + (start - month)).astype(np.int64))
