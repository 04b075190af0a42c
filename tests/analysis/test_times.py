from datetime import UTC, datetime

import pytest
from dateutil import tz
from hypothesis import given
from hypothesis import strategies as st

from driftprint.analysis.times import format_time, parse_time_range, to_datetime, to_nanoseconds
from driftprint.model.errors import InputError

NOW = to_nanoseconds(datetime(2027, 1, 6, 10, 30, tzinfo=UTC))  # a Wednesday
BERLIN = tz.tzstr("CET-1CEST,M3.5.0,M10.5.0/3")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, "2027-01-06 08:30") for text in ("2h", "2H", " 2 hours ago", "120m", "1h60m", "-2h", "now-2h")),
        ("1.5h", "2027-01-06 09:00"),
        ("an hour ago", "2027-01-06 09:30"),
        ("last week", "2026-12-30 10:30"),
        ("3 days", "2027-01-03 10:30"),
        ("now", "2027-01-06 10:30"),
        ("today", "2027-01-05 23:00"),
        ("Yesterday 14:00", "2027-01-05 13:00"),
        ("9:15", "2027-01-06 08:15"),
        ("11pm", "2027-01-05 22:00"),
        ("friday", "2026-12-31 23:00"),
        ("Dec 30", "2026-12-29 23:00"),
        ("2 Jan 2027", "2027-01-01 23:00"),
        *((text, "2027-01-01 23:00") for text in ("2027-01-02", "2027/01/02", "20270102")),
        *((text, "2026-12-30 23:00") for text in ("31.12.2026", "12/31/2026")),
        ("2026-07-01 12:00", "2026-07-01 10:00"),
        ("2026-07-01 12:00 CEST", "2026-07-01 10:00"),
        ("2027-01-02T03:04:00Z", "2027-01-02 03:04"),
        ("2027-01-02 03:04 UTC", "2027-01-02 03:04"),
        ("2027-01-02 03:04 UTC+2", "2027-01-02 01:04"),
        ("2027-01-02T03:04-05:00", "2027-01-02 08:04"),
        *((text, "2027-01-02 02:04") for text in ("2027-01-02T03:04 01:00", "2027-01-02T03:04:00.5 0100")),
        *((text, "2027-01-02 01:04") for text in ("2027-01-02T03:04 02", "2027-01-02 03:04 UTC 2")),
        ("Jan 2 03:04 2027", "2027-01-02 02:04"),
        ("1798761600", "2027-01-01 00:00"),
        ("1798761600000", "2027-01-01 00:00"),
    ],
)
def test_relative_and_calendar_times_are_parsed(text, expected):
    assert format_time(parse_time_range(text, None, NOW, BERLIN).since) == f"{expected} UTC"


def test_date_includes_the_whole_day_and_time_is_exact():
    assert (
        format_time(parse_time_range("2027-01-02", "2027-01-02", NOW).until, include_seconds=True)
        == "2027-01-02 23:59:59 UTC"
    )
    assert (
        format_time(parse_time_range(None, "2027-01-02 00:00", NOW).until, include_seconds=True)
        == "2027-01-02 00:00:00 UTC"
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        *((text, "is ambiguous. Use 2027-01-02 or 2027-02-01") for text in ("01/02/2027", "1.2.2027")),
        ("14:00 IST", "IST with its offset"),
        *(
            (text, "is not a time")
            for text in ("2", "2x", "2h" + "6" * 29, "soon", "2027-13-45", "9" * 5000, "2027-01")
        ),
    ],
)
def test_ambiguous_or_invalid_time_is_rejected(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_time_range(text, None, NOW)


def test_since_after_until_is_rejected():
    with pytest.raises(InputError, match="is later than until"):
        parse_time_range("1h", "2h", NOW)


@given(
    st.lists(st.sampled_from([*"0123456789-:/.+ TZhd", "99999999", "Jan", "UTC", "pm", "ago", "é"]), min_size=1).map(
        "".join
    )
)
def test_arbitrary_text_gives_a_time_or_an_input_error(text):
    try:
        since = parse_time_range(text, None, NOW).since
    except InputError as error:
        assert str(error)  # noqa: PT017
    else:
        assert to_datetime(since).year >= 1970
