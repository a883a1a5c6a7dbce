"""Parses cells as dates and timestamps, in days since 1970."""

import datetime
import re
import zoneinfo
from collections import Counter

import numpy as np
import pandas as pd

from aqml._utils.arrays import Floats
from aqml.errors import DataError
from aqml.tables import cells

# An IANA key, or a UTC offset in minutes.
type TimeZone = str | int

_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}"
    r"|\d\d?\.?[- ][a-z]{3,9}\.?[- ](\d\d){1,2}|[a-z]{3,9}\.? \d\d?,? \d{4})(,?[ t]\d.*)?"
)
_YEAR = r"(?P<year>(?:1[6-9]|2[01])\d\d)"
_MONTH = (
    rf"(?:(?P<month>0?[1-9]|1[0-2])|(?P<name>{'|'.join(_MONTH_NAMES)})[a-z]{{0,6}}\.?|q(?P<quarter>[1-4]))"
)
_PERIODS = (
    re.compile(rf"{_YEAR}(?:[-/m]| ?(?=[a-z])){_MONTH}"),
    re.compile(rf"{_MONTH}(?:[-/]|(?<!^\d)(?<!^\d\d) ){_YEAR}"),
)
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.]")
_UTC_OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?(?:[ap]m )?(?:z|utc|gmt|([+-])(\d\d):?(\d\d)?)$")


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def expand_period(text: str) -> str | None:
    """Return the first day of a month or quarter, such as "1960-01", "jan 1960" or "1960q1", as an ISO date."""
    match = _PERIODS[0].fullmatch(text) or _PERIODS[1].fullmatch(text)
    if not match:
        return None
    if match["name"]:
        month = _MONTH_NAMES.index(match["name"]) + 1
    else:
        month = int(match["month"] or 3 * int(match["quarter"]) - 2)
    return f"{match['year']}-{month:02d}-01"


def _find_date_orders(texts: list[str]) -> set[bool]:
    """Return the values of `day_first` that cells with a day above 12 require."""
    pairs = {(int(match[1]), int(match[3])) for match in map(_DAY_AND_MONTH.match, texts) if match}
    return {first > 12 for first, second in pairs if min(first, second) <= 12 < max(first, second)}


def infer_day_first(texts: list[str]) -> bool | None:
    """Return whether dates such as 13/02/2024 start with the day, or None if no cell determines it."""
    if orders := _find_date_orders(texts):
        return max(orders)
    # No locale writes the month first with points.
    return True if any(match and match[2] == "." for match in map(_DAY_AND_MONTH.match, texts)) else None


def infer_time_zone(texts: list[str]) -> TimeZone | None:
    """Return the most frequent UTC offset of the timestamps, or None if they have none."""
    offsets = Counter(
        (-1 if match[1] == "-" else 1) * (60 * int(match[2] or 0) + int(match[3] or 0))
        for match in map(_UTC_OFFSET.search, texts)
        if match
    )
    return max(sorted(offsets), key=offsets.__getitem__, default=None)


def get_time_zone(times: pd.Series) -> TimeZone | None:
    """Return the time zone of a datetime column. One without an IANA key is stored as a UTC offset."""
    if isinstance(zone := pd.DatetimeIndex(times).tz, zoneinfo.ZoneInfo) and zone.key:
        return zone.key
    return None if zone is None else find_utc_offset(times)


def find_utc_offset(times: pd.Series) -> int:
    """Return the most frequent UTC offset of a time-zone-aware column, in minutes."""
    index = pd.DatetimeIndex(times.dropna())
    offsets = pd.Series((index.tz_localize(None) - index.tz_convert(None)) // pd.Timedelta(minutes=1))
    return int(offsets.mode().min()) if len(offsets) else 0


def parse_dates(
    name: str, texts: list[str], day_first: bool | None, time_zone: TimeZone | None, is_fixed: bool
) -> Floats:
    """Return days since 1970. With `is_fixed`, other cells cannot override a `day_first` that is not None."""
    if day_first is None or not (is_fixed or infer_day_first(texts) is None):
        day_first = infer_day_first(texts)
    _validate_date_order(name, texts, day_first)
    series = pd.Series(
        [None if text in cells.MISSING else (expand_period(text) or text).upper() for text in texts],
        dtype=object,
    )
    is_year_first = series.str.match(r"\d{4}\D", na=True).to_numpy(dtype=bool)
    has_offset = np.array([time_zone is not None and bool(_UTC_OFFSET.search(text)) for text in texts])
    days = np.empty(len(series))
    for rows, is_day_first in ((is_year_first, False), (~is_year_first, bool(day_first))):
        times = pd.to_datetime(series[rows], format="mixed", dayfirst=is_day_first, utc=True, errors="coerce")
        days[rows] = np.where(has_offset[rows], convert_to_days(times, time_zone), convert_to_days(times))
    if len(invalid := series[np.isnan(days) & series.notna()]):
        raise DataError(f"Column {name!r} holds dates, but {invalid.iloc[0]!r} is not one.")
    return days


def _validate_date_order(name: str, texts: list[str], day_first: bool | None) -> None:
    matches = filter(None, map(_DAY_AND_MONTH.match, texts))
    ambiguous = next((m.string for m in matches if 12 >= int(m[1]) != int(m[3]) <= 12), None)
    if ambiguous is None:
        return
    if day_first is None:
        raise DataError(
            f"In column {name!r}, {ambiguous!r} may start with the day or the month. "
            "Write dates as 2024-12-31, or ignore the column."
        )
    if _find_date_orders(texts) - {day_first}:
        expected, actual = ("day", "month") if day_first else ("month", "day")
        raise DataError(
            f"In column {name!r}, {ambiguous!r} is ambiguous: the column is read with the {expected} first, "
            f"but other cells have the {actual} first. Write dates as 2024-12-31."
        )


def convert_to_days(times: pd.Series, time_zone: TimeZone | None = None) -> Floats:
    """Return days since 1970 in the local time of `time_zone` (default UTC). Naive times are local already."""
    index = pd.DatetimeIndex(times)
    if index.tz is not None:
        index = index.tz_convert(_load_time_zone(time_zone or 0)).tz_localize(None)
    # One resolution, so that a timestamp has the same float whatever its column's dtype.
    elapsed = index.as_unit("us") - pd.Timestamp("1970-01-01")
    return (elapsed / pd.Timedelta(days=1)).to_numpy(dtype=np.float64, na_value=np.nan)


def _load_time_zone(time_zone: TimeZone) -> datetime.tzinfo:
    try:
        if isinstance(time_zone, int):
            return datetime.timezone(datetime.timedelta(minutes=time_zone))
        return zoneinfo.ZoneInfo(time_zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError) as error:
        raise DataError(f"The time zone {time_zone!r} is not valid, or needs: pip install tzdata") from error
