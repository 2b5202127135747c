import re
from datetime import UTC, datetime, timedelta

import polars as pl
from support import CENTRE, MONDAY, build_visits


def get_reason(workspace, user, place, **options):
    return workspace.next_places(user, k=1000, **options).filter(place=place)["reason"].item()


def test_the_period_of_a_visit_is_in_the_local_time_of_its_place(empty_workspace):
    saturday_in_utc, week = datetime(2024, 7, 6, 3, tzinfo=UTC), timedelta(weeks=1)
    empty_workspace.add_visits(
        build_visits("ana", ["bar"] * 12, start=saturday_in_utc, every=week, lat=34.05, lon=-118.24)
    )
    empty_workspace.train("next", model="frequent")
    friday_reason = get_reason(empty_workspace, "ana", "bar", at=saturday_in_utc + 12 * week)
    assert friday_reason == "You often come here on weekday evenings"
    assert get_reason(empty_workspace, "ana", "bar", at="2024-09-28 03:00") == "You have been here 12 times"


def test_reasons_match_the_users_visit_counts(trained_workspace, simulated_city):
    names = dict(simulated_city.places.select("place", "name").rows())
    local_time = pl.col("time").dt.convert_time_zone("Europe/Madrid")
    rows = simulated_city.visits.sort("time").with_columns(
        morning=(local_time.dt.weekday() <= 5) & local_time.dt.hour().is_between(5, 10),
        before=pl.col("place").shift().over("user"),
    )
    reason_types = set()
    for user, place, reason in trained_workspace.next_places_for_all(at="2025-03-31 08:30")[
        "user", "place", "reason"
    ].rows():
        user_visits = rows.filter(user=user)
        place_visits, last_place = user_visits.filter(place=place), user_visits["place"][-1]
        if "on weekday mornings" in reason:
            reason_types.add("period")
            assert place_visits["morning"].sum() >= 3
        elif reason.startswith("You often come here after"):
            reason_types.add("after")
            assert reason.endswith(names[last_place])
            assert (place_visits["before"] == last_place).sum() >= 3
        elif count_match := re.fullmatch(r"You have been here (\w+)( times)?", reason):
            reason_types.add("count")
            assert len(place_visits) == int({"once": 1, "twice": 2}.get(count_match[1], count_match[1]))
        else:
            assert place_visits.is_empty(), reason
    assert reason_types == {"period", "after", "count"}


def test_a_reason_mentions_other_users_only_if_there_are_at_least_three(trained_workspace):
    places = {
        "place": ["door", "club"],
        "name": ["Door", "Club"],
        "lat": [CENTRE[0]] * 2,
        "lon": [CENTRE[1]] * 2,
    }
    trained_workspace.add_places(places)
    trained_workspace.add_visits(build_visits("1", ["door"], start=MONDAY + timedelta(days=9)))
    for other_user in ("x", "y", "z"):
        assert "people" not in get_reason(trained_workspace, "1", "club")
        trained_workspace.add_visits(build_visits(other_user, ["door", "club"] * 5))
    assert get_reason(trained_workspace, "1", "club") == "Several people have come here after Door"


def test_friends_are_mentioned_only_if_the_user_has_at_least_six(trained_workspace):
    trained_workspace.add_places({"place": ["club"]})
    trained_workspace.add_friends({"user": ["ana"] * 3, "friend": list("xyz")})
    for friend in "xyz":
        trained_workspace.add_visits(build_visits(friend, ["club"]))
    assert "friends" not in get_reason(trained_workspace, "ana", "club")
    trained_workspace.add_friends({"user": ["ana"] * 3, "friend": list("uvw")})
    assert "several of your friends" in get_reason(trained_workspace, "ana", "club")
