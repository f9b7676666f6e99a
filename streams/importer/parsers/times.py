"""Parse dates and times in the formats that exports use, to timestamps in UTC."""

import polars as pl

from streams.importer.options import DateOrder

UTC_DATETIME = pl.Datetime("us", "UTC")

_ISO_PATTERN = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d(\.\d{1,9})?(Z| ?[+-]\d\d:?\d\d)?$"
# A date of three numbers that does not start with a four-digit year, so its field order is not known.
_NUMERIC_DATE_PATTERN = r"^(?P<first>[0-9]{1,2})[-/., ]+(?P<middle>[0-9]{1,2})[-/., ]+(?P<last>[0-9]{1,4})"
_TIME_OF_DAY_PATTERN = (
    r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?:(?P<meridiem>[ap])\.?m\.?)?"
)
_DATETIME_PATTERN = (
    r"^(?P<first>\d{1,4}|[a-z]{3,9})[-/., ]+(?P<middle>\d{1,2}|[a-z]{3,9})[-/., ]+"
    rf"(?P<last>\d{{1,4}})\.?(?:(?:t|[, ]+(?:at )?){_TIME_OF_DAY_PATTERN})?"
    r" ?(?P<zone>z|utc|gmt|[ecmp][sd]t|ces?t)?"
    r" ?(?:(?P<offset_sign>[+-])(?P<offset_hours>\d{1,2}):?(?P<offset_minutes>\d\d)?)?$"
)
_NORMALIZATIONS = {  # regex -> replacement, applied in order to reach the form of _DATETIME_PATTERN
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +| \([a-z ]+\)$": "",  # a weekday; JavaScript's time zone name
    r"(\d)(?:st|nd|rd|th)\b": "$1",
    r"^(?:20)?(\d\d)[年년] ?(\d+)[月월] ?(\d+)[日일] ?": "20$1-$2-$3 ",
    r"^(\d\d?)([a-z]{3})(\d{4}):?": "$1 $2 $3 ",  # 03APR2026:19:27:43
    r"^([a-z]{3} +\d+) (\d+:.*) (\d{4})$": "$1 $3 $2",  # Apr 3 19:27:43 UTC 2026
    r"^((?:19|20|21)\d\d)(\d\d)(\d\d)(?:[t ]?(\d\d):?(\d\d):?(\d\d))?(z|[+-]\d{4})?$": "$1-$2-$3 $4:$5:$6$7",
    r" ::| $": "",  # the separators that the replacements above leave after a date without a time
}
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)}
# CST is omitted because it is ambiguous: both Chicago and China use it.
_ZONE_OFFSET_HOURS = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "cet": 1,
    "cest": 2,
    "est": -5,
    "edt": -4,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
}
_UNIX_EPOCH_SERIAL_DAY = 25_569  # spreadsheets count days from 1899-12-30
_TICKS_PER_MICROSECOND = {9: 1e-6, 10: 1e-6, 12: 1e-3, 13: 1e-3, 16: 1.0, 19: 1e3}  # by a Unix time's digit count
_TICKS_PER_DAY = {"day": 1, "ms": 86_400_000, "us": 86_400_000_000, "ns": 86_400_000_000_000}
_MAX_DAYS_FROM_EPOCH = 3_000_000


def find_date_order_examples(texts: pl.Series) -> dict[str, str]:
    """Return one of `texts` for each kind of evidence about the order of day, month and year.

    "dmy" and "mdy" are valid only in that order, and "either" is valid in both. "ymd" is present if the last number
    is at most 31 and has more distinct values than the first, which suggests a day and not a year.
    """
    first, middle, last = (pl.col(name) for name in ("first", "middle", "last"))
    conditions = {
        "dmy": first.is_between(13, 31) & middle.is_between(1, 12),
        "mdy": middle.is_between(13, 31) & first.is_between(1, 12),
        "either": first.is_between(1, 12) & middle.is_between(1, 12) & (first != middle),
        "ymd": (last <= 31) & (middle.max() <= 12) & (last.n_unique() > first.n_unique()),
    }
    examples = extract_numeric_dates(texts).select(
        pl.col("text").filter(condition).first().alias(kind) for kind, condition in conditions.items()
    )
    return {kind: text for kind, text in examples.row(0, named=True).items() if text is not None}


def extract_numeric_dates(texts: pl.Series) -> pl.DataFrame:
    """Return a row (text, first, middle, last) for each distinct date in `texts` whose field order is not known."""
    frame = texts.filter(~texts.str.contains(r"^\d{4}")).to_frame("text")
    frame = frame.with_columns(parts=_normalize_text(pl.col("text")).str.extract_groups(_NUMERIC_DATE_PATTERN))
    dates = frame.unnest("parts").drop_nulls().with_columns(pl.exclude("text").cast(pl.Int16))
    return dates.unique(["first", "middle", "last"], keep="first", maintain_order=True)


def parse_times(column: pl.Series, date_order: DateOrder, time_zone: str) -> pl.Series:
    """Return `column` as UTC timestamps, with null for an invalid value. A time without offset is in `time_zone`."""
    if column.dtype in (pl.Datetime, pl.Date):
        times = pl.lit(column.dt.epoch("us")).cast(pl.Datetime("us"))
        return pl.select(
            _convert_to_utc(times, "UTC" if getattr(column.dtype, "time_zone", None) else time_zone)
        ).to_series()
    texts = column.drop_nulls().unique()
    return column.replace_strict(texts, _parse_texts(texts, date_order, time_zone), return_dtype=UTC_DATETIME).cast(
        UTC_DATETIME
    )


def clip_times(times: pl.Series) -> pl.Series:
    """Clip dates or datetimes to a range in which conversion and formatting do not overflow."""
    max_ticks = min(_MAX_DAYS_FROM_EPOCH * _TICKS_PER_DAY[getattr(times.dtype, "time_unit", "day")], 2**63 - 1)
    return times.to_physical().clip(-max_ticks, max_ticks).cast(times.dtype)


def is_time_of_day_column(texts: pl.Series) -> bool:
    """Return whether most of `texts` are times without a date. A workbook gives these the date 1899-12-31."""
    match_count = texts.str.contains(rf"(?i)^\s*(1899-12-3\d )?{_TIME_OF_DAY_PATTERN}\s*$").sum()
    return 2 * int(match_count) > int((texts != "").sum())


def _normalize_text(text: pl.Expr) -> pl.Expr:
    text = text.str.normalize("NFKC").str.to_lowercase()
    for pattern, replacement in _NORMALIZATIONS.items():
        text = text.str.replace_all(pattern, replacement)
    return text


def _parse_texts(texts: pl.Series, date_order: DateOrder, time_zone: str) -> pl.Series:
    """ISO 8601 texts take a fast path that skips normalization."""
    text = pl.col("text")
    is_iso = text.str.contains(_ISO_PATTERN)
    iso = pl.when(is_iso).then(text.str.replace(" ", "T", literal=True).str.replace("TT", "T", literal=True))
    frame = texts.to_frame("text").select(iso=iso, other=_normalize_text(pl.when(~is_iso).then(text)))
    frame = frame.hstack(frame["other"].str.extract_groups(_DATETIME_PATTERN).struct.unnest())
    return frame.select(
        pl.coalesce(
            pl.col("iso").str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", time_zone="UTC", strict=False),
            _convert_to_utc(
                pl.col("iso").str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False), time_zone
            ),
            _assemble_datetime(date_order, time_zone),
            _parse_numeric_time(pl.col("other"), time_zone),
        ).alias(texts.name)
    ).to_series()


def _assemble_datetime(date_order: DateOrder, time_zone: str) -> pl.Expr:
    """Build a UTC timestamp from the columns that hold the groups of `_DATETIME_PATTERN`."""

    def parse_integer(group: str) -> pl.Expr:
        return pl.col(group).cast(pl.Int64, strict=False)

    def parse_month(group: str) -> pl.Expr:
        return pl.coalesce(parse_integer(group), pl.col(group).replace_strict(_MONTH_NUMBERS, default=None))

    first, middle, last = map(parse_integer, ("first", "middle", "last"))
    is_numeric = first.is_not_null() & middle.is_not_null()
    is_year_first = (first > 31) | (is_numeric & (date_order == "ymd") & (pl.col("last").str.len_bytes() < 4))
    is_month_first = first.is_null() | (is_numeric & (date_order == "mdy"))
    year = pl.when(is_year_first).then(first).otherwise(last)
    year = year + pl.when(year < 70).then(2000).when(year < 100).then(1900).otherwise(0)
    month = (
        pl.when(is_year_first.fill_null(False) | ~is_month_first)
        .then(parse_month("middle"))
        .otherwise(parse_month("first"))
    )
    day = pl.when(is_year_first).then(last).when(is_month_first).then(middle).otherwise(first)
    hour, minute, second = (parse_integer(group).fill_null(0) for group in ("hour", "minute", "second"))
    meridiem = pl.col("meridiem")
    hour = pl.when(meridiem.is_null()).then(hour).when(hour <= 12).then(hour % 12 + 12 * (meridiem == "p"))
    microseconds = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False).fill_null(0)
    # Unlike pl.datetime, parsing a string gives null for a date that does not exist.
    text = pl.format("{}-{}-{} {}:{}:{}", year, month, day, hour, minute, second)
    local_time = text.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False) + pl.duration(
        microseconds=microseconds
    )
    offset_sign = pl.when(pl.col("offset_sign") == "-").then(-1).otherwise(1)
    offset_minutes = pl.coalesce(
        (parse_integer("offset_hours") * 60 + parse_integer("offset_minutes").fill_null(0)) * offset_sign,
        pl.col("zone").replace_strict(_ZONE_OFFSET_HOURS, default=None, return_dtype=pl.Int64) * 60,
    )
    return (
        pl.when(pl.col("zone").is_null() & pl.col("offset_sign").is_null())
        .then(_convert_to_utc(local_time, time_zone))
        .otherwise((local_time - pl.duration(minutes=offset_minutes)).dt.replace_time_zone("UTC"))
    )


def _parse_numeric_time(text: pl.Expr, time_zone: str) -> pl.Expr:
    """Parse a spreadsheet serial date, or a Unix time in seconds to nanoseconds. The digit count gives the unit."""
    text = pl.when(text.str.contains(r"^[0-9]+([.,][0-9]+)?$")).then(text.str.replace(",", ".", literal=True))
    number, digit_count = text.cast(pl.Float64), text.str.extract("^([0-9]+)").str.len_bytes()
    unix_time = (number / digit_count.replace_strict(_TICKS_PER_MICROSECOND, default=None)).round().cast(pl.Int64)
    seconds = pl.when(digit_count == 5).then(((number - _UNIX_EPOCH_SERIAL_DAY) * 86_400).round()).cast(pl.Int64)
    return pl.coalesce(
        unix_time.cast(UTC_DATETIME), _convert_to_utc((seconds * 1_000_000).cast(pl.Datetime("us")), time_zone)
    )


def _convert_to_utc(local_time: pl.Expr, time_zone: str) -> pl.Expr:
    """An ambiguous or skipped `local_time` gets the offset from before the transition, as in the event decoder."""
    if time_zone == "UTC":
        return local_time.dt.replace_time_zone("UTC")

    def apply_offset(time: pl.Expr) -> pl.Expr:
        return time.dt.replace_time_zone(time_zone, ambiguous="earliest", non_existent="null").dt.convert_time_zone(
            "UTC"
        )

    one_day = pl.duration(hours=24)
    return pl.coalesce(apply_offset(local_time), apply_offset(local_time - one_day) + one_day)
