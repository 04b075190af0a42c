"""Converts, formats and parses times. An integer time is in Unix nanoseconds, and `zone=None` is the local zone."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

from dateutil import parser, tz

from driftprint.model.errors import InputError
from driftprint.model.run import SECOND
from driftprint.storage.history.time_range import ALL_TIME, TimeRange

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIT_NAMES = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86_400: "d day days",
    7 * 86_400: "w wk week weeks",
    30 * 86_400: "mo month months",
    365 * 86_400: "y year years",
}
_SECONDS_BY_UNIT = {name: seconds for seconds, names in _UNIT_NAMES.items() for name in names.split()}
_QUANTITY = re.compile(r"(\d+(?:\.\d+)?) ?([a-z]+) ?")
_UNESCAPED_OFFSET = re.compile(r"(?i)(?<=:\d\d)((?:\.\d+)?(?: ?(?:UTC|GMT))?) (?=[01]?\d(?::?(?:00|30|45))?$)")
"""A query string decodes the `+` of an offset as a space, after which dateutil takes the offset for the time."""
_MAX_TEXT_LENGTH = 100
_SYNTAX_HINT = "Expected a value such as 2h, 3d, yesterday, 14:30, 2027-01-31 or 2027-01-31T14:30Z."


def to_datetime(nanoseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=int(nanoseconds) // 1000)


def to_nanoseconds(time: datetime) -> int:
    return (time - EPOCH) // timedelta(microseconds=1) * 1000


def format_time(time: datetime | int, zone: tzinfo | None = UTC, *, include_seconds: bool = False) -> str:
    """Format `time` in a syntax that `parse_time_range` accepts."""
    local_time = (to_datetime(time) if isinstance(time, int) else time).astimezone(zone)
    return f"{local_time:%Y-%m-%d %H:%M:%S %Z}" if include_seconds else f"{local_time:%Y-%m-%d %H:%M %Z}"


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit that gives a value of at least 2."""
    for unit_seconds, unit_name in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit_name}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"


def parse_time_range(since: str | None, until: str | None, now: int, zone: tzinfo | None = UTC) -> TimeRange:
    """Parse both bounds relative to `now`. A date without a time of day includes that whole day."""
    local_now = to_datetime(now).astimezone(zone or tz.tzlocal())
    start = _parse_bound("since", since, local_now, end_of_day=False) if since else ALL_TIME.since
    end = _parse_bound("until", until, local_now, end_of_day=True) if until else ALL_TIME.until
    if start > end:
        raise InputError(f"since ({format_time(start, zone)}) is later than until ({format_time(end, zone)}).")
    return TimeRange(start, end)


def parse_duration(parameter: str, text: str) -> int:
    """Return the nanoseconds in a positive duration such as `90m` or `1 day`."""
    normalized = " ".join(text.lower().split())
    seconds = _parse_quantities(normalized) if len(normalized) <= _MAX_TEXT_LENGTH else None
    if not seconds:
        argument = f"{parameter}={text[:_MAX_TEXT_LENGTH]!r}"
        raise InputError(f"{argument} is not a positive duration. Expected a value such as 30m, 4h or 2d.")
    return round(seconds * SECOND)


def _parse_bound(parameter: str, text: str, now: datetime, *, end_of_day: bool) -> int:
    normalized = _UNESCAPED_OFFSET.sub(r"\1+", " ".join(text.split()))
    argument = f"{parameter}={text[:_MAX_TEXT_LENGTH]!r}"
    try:
        if len(normalized) > _MAX_TEXT_LENGTH:
            raise ValueError(f"longer than {_MAX_TEXT_LENGTH} characters")
        if re.fullmatch(r"\d{10}(\d{3}){0,3}", normalized):  # Unix time, from seconds to nanoseconds
            time = int(normalized.ljust(19, "0"))
        elif (seconds_ago := _parse_relative_time(normalized.lower())) is not None:
            time = to_nanoseconds(now) - round(seconds_ago * SECOND)
        else:
            time = to_nanoseconds(_parse_calendar_time(normalized, now, end_of_day))
    except InputError as error:
        raise InputError(f"{argument} is ambiguous. {error}") from error
    except (ValueError, ArithmeticError) as error:
        raise InputError(f"{argument} is not a time. {_SYNTAX_HINT}") from error
    return min(max(time, ALL_TIME.since), ALL_TIME.until)


def _parse_relative_time(text: str) -> float | None:
    """Return the seconds before now, or `None` if `text` is not a relative time."""
    if text == "now":
        return 0
    duration = re.sub(r"^(now ?)?- ?| ago$", "", text)
    return _parse_quantities(re.sub(r"^(an?|last) ", "1 ", duration))


def _parse_quantities(duration: str) -> float | None:
    """Return the seconds in a sequence of numbers with units, or `None` if `duration` is something else."""
    quantities = _QUANTITY.findall(duration)
    if not quantities or _QUANTITY.sub("", duration) or any(unit not in _SECONDS_BY_UNIT for _, unit in quantities):
        return None
    return sum(float(number) * _SECONDS_BY_UNIT[unit] for number, unit in quantities)


def _parse_calendar_time(text: str, now: datetime, end_of_day: bool) -> datetime:
    """Parse a date, a time of day or both. Raise `InputError` if `text` is ambiguous, `ValueError` if invalid."""
    for name, days in (("yesterday", 1), ("today", 0)):
        text = re.sub(name, f"{now - timedelta(days):%Y-%m-%d}", text, flags=re.IGNORECASE)
    if re.fullmatch(r"[\d.]{0,7}|\d{4}-\d\d", text):
        raise ValueError(f"{text!r} does not specify a day")
    # dateutil follows POSIX, where UTC+2 is two hours behind UTC.
    text = re.sub(r"(?:UTC|GMT)(?=[+-]\d)", "", text, flags=re.IGNORECASE)
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)

    def resolve_zone(name: str | None, offset: int | None) -> tzinfo | None:
        if offset is not None:
            return tz.tzoffset(name, offset)
        # Three dates across the year cover the local zone's standard and daylight abbreviations.
        if name not in (None, *(f"{now + timedelta(days):%Z}" for days in (0, 122, 244))):
            raise InputError(f"Replace the time zone {name} with its offset, such as +01:00.")
        return now.tzinfo

    def parse_text(default: datetime, dayfirst: bool = False) -> datetime:
        return parser.parse(text, default=default, dayfirst=dayfirst, tzinfos=resolve_zone)

    time = parse_text(midnight)
    if not re.match(r"\d{4}", text) and (day_first_time := parse_text(midnight, dayfirst=True)) != time:
        raise InputError(f"Use {time:%Y-%m-%d} or {day_first_time:%Y-%m-%d}.")
    if time > now:  # A partial time, such as 23:00, Friday or Dec 30, means its latest past occurrence.
        candidates = (parse_text(midnight - timedelta(days)) for days in (1, 7, 366))
        time = max((candidate for candidate in candidates if candidate <= now), default=time)
    has_time_of_day = parse_text(midnight.replace(hour=1)).hour == time.hour
    return time + timedelta(days=1, microseconds=-1) if end_of_day and not has_time_of_day else time
