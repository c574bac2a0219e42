"""Dates and times of day, as people's tools write them."""

import numpy as np
import pandas as pd

_PARTS = (
    r"^(?:(?P<date>\w+[-/. ]+\w+[-/., ]+\d+)\.?(?:$|[\s,_t-]+))?"
    r"(?:(?P<hour>\d+):(?P<minute>\d\d?)(?::(?P<second>\d\d?))?(?:[.,:](?P<fraction>\d+))?"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?\s*(?:z|utc|gmt)?\s*(?:(?P<zone>[-+]\d\d):?(?:\d\d)?)?)?$"
)
_ORDERS = [
    order.format(year)
    for year in ("%Y", "%y")
    for order in (
        "%d %m {}",
        "%m %d {}",
        "{} %m %d",
        "%d %b {}",
        "%b %d {}",
        "%d %B {}",
        "%B %d {}",
    )
]


def elapsed_seconds(column: pd.Series) -> pd.Series:
    """Seconds since some moment, and NaN where a cell is not a time."""
    if pd.api.types.is_timedelta64_dtype(column):
        return column.dt.total_seconds()
    dates = pd.to_datetime(column, errors="coerce", format="ISO8601", utc=True)
    if dates.notna().all():
        return (dates - dates.min()).dt.total_seconds()
    text = column.astype(str).str.strip().str.lower()
    if text.str.contains("day").any():
        return pd.to_timedelta(text, errors="coerce").dt.total_seconds()
    parts = text.str.extract(_PARTS).replace("", None)
    hour, minute, second, zone = (
        parts[name].astype(float) for name in ("hour", "minute", "second", "zone")
    )
    hour = hour.mask(parts["half"].notna(), hour % 12 + 12 * (parts["half"] == "p"))
    seconds = 3600 * (hour - zone.fillna(0)) + 60 * minute + second.fillna(0)
    # Spreadsheets show a fast clock as minutes and seconds, 05:09.5.
    seconds = seconds.mask(second.isna() & parts["fraction"].notna(), 60 * hour + minute)
    seconds += ("0." + parts["fraction"].fillna("0").astype(str)).astype(float)
    if parts["date"].isna().all():
        return seconds
    days = parts["date"].str.replace(r"[-/., ]+", " ", regex=True)
    readings = [pd.to_datetime(days, errors="coerce", format=order) for order in _ORDERS]
    # Two orders that both fit differ only where the date changes. The wrong one makes a jump of a
    # month out of a step across midnight, and otherwise only alters the length of a gap.
    return min(
        (
            (day - day.min()).dt.total_seconds() + seconds.fillna(0)
            for day in readings
            if day.notna().any()
        ),
        key=lambda times: (times.isna().sum(), np.log1p(times.diff().abs()).sum()),
        default=seconds * np.nan,
    )
