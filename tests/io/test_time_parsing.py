from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

import sojourn

INSTANT = datetime(2024, 7, 16, 3, 0, tzinfo=UTC)


@pytest.fixture
def read_times(tmp_path):
    def read_times(*texts, **options):
        rows = "".join(f'ana,cafe,"{time}",34.05,-118.24\n' for time in texts)
        (tmp_path / "visits.csv").write_text("user,place,When,lat,lon\n" + rows)
        return sojourn.read(tmp_path / "visits.csv", **options)

    return read_times


def get_times(data):
    return data.visits["time"].to_list()


@pytest.mark.parametrize(
    "text",
    [
        "2024-07-16T03:00:00Z",
        "2024-07-16T03:00Z",
        "2024-07-16t03:00:00.000z",
        "2024-07-15 20:00:00-07:00",
        "2024-07-16 08:30:00 +0530",
        "2024-07-16 03:00:00+00",
        "2024-07-16 03:00:00 UTC",
        "Tue Jul 16 03:00:00 +0000 2024",
        "Tue, 16 Jul 2024 03:00:00 GMT",
        "20240716T030000Z",
        "1721098800",
        "1721098800.0",
        "1721098800000",
        "1721098800000000",
        "1721098800000000000",
    ],
)
def test_formats_with_a_zone_give_the_same_instant(read_times, text):
    assert get_times(read_times(text)) == get_times(read_times(text, timezone="Asia/Tokyo")) == [INSTANT]


@pytest.mark.parametrize(
    "text",
    [
        "2024-07-15 20:00:00",
        "2024-07-15T20:00",
        "2024/7/15 20:00",
        "15.07.2024 20:00",
        "15/07/24 20:00",
        "7/15/2024 8:00:00 PM",
        "July 15th, 2024 at 8:00 p.m.",
        "15-Jul-24 20:00",
        "20240715200000",
        "202407152000",
        "45488.8333333333",
    ],
)
@pytest.mark.parametrize("zone", ["America/Los_Angeles", "local"])
def test_formats_without_a_zone_give_the_same_instant(read_times, text, zone):
    assert get_times(read_times(text, timezone=zone)) == [INSTANT]


def test_the_missing_zone_error_names_the_column_and_the_choices(read_times):
    with pytest.raises(sojourn.InputError, match=r"'When'.*`timezone`.*UTC, local.*zone name"):
        read_times("2024-07-16T03:00Z", "2024-07-15 20:00")


def test_times_at_a_dst_transition_are_kept_and_counted(read_times):
    data = read_times("2024-11-03 01:30", "2024-03-10 02:30", timezone="America/New_York")
    assert get_times(data) == [
        datetime(2024, 11, 3, 5, 30, tzinfo=UTC),
        datetime(2024, 3, 10, 7, 30, tzinfo=UTC),
    ]
    assert list(data.report[0].adjusted.values()) == [1, 1]


def test_ambiguous_dates_require_date_order(read_times):
    dates = ("01/02/2024 10:00Z", "03/04/2024 10:00Z")
    with pytest.raises(sojourn.InputError, match=r"`date_order` to dmy \(day first\) or mdy"):
        read_times(*dates)
    assert [time.month for time in get_times(read_times(*dates, date_order="dmy"))] == [2, 4]


def test_one_unambiguous_date_determines_the_column_order(read_times):
    assert get_times(read_times("01/02/2024 10:00Z", "13/02/2024 10:00Z"))[0].month == 2
    assert get_times(read_times("01/02/2024 10:00Z", "02/13/2024 10:00Z"))[0].month == 1
    with pytest.raises(sojourn.InputError, match="mixes date orders"):
        read_times("13/02/2024 10:00Z", "02/13/2024 10:00Z")


@pytest.mark.parametrize(
    "text",
    [
        "2024-02-30 10:00Z",
        "2024-07-15 25:00Z",
        "2024-07-15 20:00 EST",
        "2024-07-15 10:30-11:30",
        "45488",
        "noon",
    ],
)
def test_an_invalid_time_is_rejected_and_quoted(read_times, text):
    (report,) = read_times("2024-07-16T03:00Z", text, timezone="UTC").report
    assert report.left_out == {f"unreadable time, such as '{text}'": 1}
    assert list(report.first_left_out.values()) == [[3]]


def test_a_date_column_and_a_time_column_are_joined(tmp_path):
    (tmp_path / "v.csv").write_text("User,Place,Date,Time\nana,cafe,16/07/2024,03:00\n")
    assert get_times(sojourn.read(tmp_path / "v.csv", timezone="utc")) == [INSTANT]


def test_an_unmatched_time_of_day_column_requires_a_mapping(tmp_path):
    (tmp_path / "v.csv").write_text("user,place,date,hour\nana,cafe,2024-07-16,03:00\n")
    with pytest.raises(sojourn.InputError, match="`columns` to time=hour"):
        sojourn.read(tmp_path / "v.csv", timezone="UTC")
    assert get_times(sojourn.read(tmp_path / "v.csv", timezone="UTC", columns={"time": "hour"})) == [INSTANT]


def test_python_datetimes_each_keep_their_own_zone(empty_workspace):
    timestamps = [datetime(2024, 7, 15, 23), INSTANT, INSTANT.astimezone(ZoneInfo("Asia/Tokyo"))]
    empty_workspace.add_visits(
        {"user": list("abc"), "place": ["p"] * 3, "time": timestamps}, timezone="America/New_York"
    )
    assert empty_workspace.visits()["time"].to_list() == [INSTANT] * 3
