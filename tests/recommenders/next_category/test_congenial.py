"""The paper's method on a small example, worked out below.

No place is shared between users, so only category trigrams match, with a weight of 1/2 in SimTra.
A trigram has the hour of its first visit. G, C, P and B are gym, café, pharmacy and bar.

    ana   G C P G C            5 visits, 3 trigrams:   GCP, CPG, PGC once each; daily at 08:00
    bob   (G C P) x 4          12 visits, 10 trigrams: GCP 4, CPG 3, PGC 3; daily at 08:00
    cy    (G C B) x 4, G C P   15 visits, 13 trigrams: GCP once; daily at 14:00, a lag of 6 h, weight 1/2
    dan   (G C P) x 4          as bob, but at 20:00, which is a lag of 12 h, weight 0

    SimTra(ana, bob) = 1/2 (sqrt(1/3 4/10) + 2 sqrt(1/3 3/10)) = 0.49880
    SimTra(ana, cy)  = 1/2 1/2 sqrt(1/3 1/13)                  = 0.04003

Ana's last categories are G C, the prefix of bob's pattern GCP and cy's GCB. Cy's single GCP is no pattern.
Of the 44 visits, 10 are at P and 4 at B, so the add-one smoothed global shares are 11/48 and 5/48.

    Rate(P) = (1 + 11/48) / 6 = 0.20486      Grade(P) = 1/2 0.49880 Rate(P) = 0.05109
    Rate(B) = (0 + 5/48) / 6  = 0.01736      Grade(B) = 1/2 0.04003 Rate(B) = 0.000347
"""

from datetime import timedelta

import polars as pl
import pytest
from support import MONDAY, build_visits

CATEGORY_NAMES = {"G": "Gym", "C": "Café", "P": "Pharmacy", "B": "Bar"}
DAY = timedelta(days=1)
LAST_VISIT_TIME = MONDAY + timedelta(days=4, hours=8)


def build_category_visits(user, letters, start):
    rows = build_visits(user, [f"{user}-{letter}" for letter in letters], start, DAY)
    return rows.with_columns(category=pl.Series([CATEGORY_NAMES[letter] for letter in letters]))


@pytest.fixture
def example_workspace(empty_workspace):
    routines = {
        "ana": ("GCPGC", 8),
        "bob": ("GCP" * 4, 8),
        "cy": ("GCB" * 4 + "GCP", 14),
        "dan": ("GCP" * 4, 20),
    }
    empty_workspace.add_visits(
        pl.concat(
            build_category_visits(user, letters, MONDAY + timedelta(hours=hour))
            for user, (letters, hour) in routines.items()
        )
    )
    empty_workspace.add_places({"place": ["pub"], "category": ["Bar"]})
    empty_workspace.train("services", model="congenial")
    return empty_workspace


def get_grades(workspace):
    return dict(workspace.next_services("ana", k=2)["category", "grade"].rows())


def get_congeniality(workspace):
    return dict(workspace.congenial_users("ana")["user", "congeniality"].rows())


def test_similarity_patterns_and_grades_match_the_worked_example(example_workspace):
    users = example_workspace.congenial_users("ana")
    assert dict(users["user", "similarity"].rows()) == pytest.approx(
        {"bob": 0.49880, "cy": 0.04003}, abs=1e-5
    )
    assert example_workspace.service_patterns("bob").rows() == [("Gym", "Café", "Pharmacy", 4)]
    assert example_workspace.service_patterns("ana").is_empty()
    assert get_grades(example_workspace) == pytest.approx({"Pharmacy": 0.05109, "Bar": 0.000347}, rel=2e-3)


def test_acceptance_is_the_accepted_fraction_of_a_source_users_impressions(example_workspace):
    for hours in (1, 2):
        example_workspace.next_services("ana", now=LAST_VISIT_TIME + timedelta(hours=hours), k=2, record=True)
    assert get_congeniality(example_workspace) == pytest.approx({"bob": 0.24940, "cy": 0.02002}, abs=1e-5)
    example_workspace.give_feedback("ana", "bar", accepted=True)
    assert list(get_congeniality(example_workspace).items()) == [
        ("cy", pytest.approx(0.27002, abs=1e-5)),
        ("bob", pytest.approx(0.24940, abs=1e-5)),
    ]
    assert get_grades(example_workspace)["Bar"] == pytest.approx(0.27002 * 0.01736, rel=1e-3)
    example_workspace.give_feedback("ana", "bar", accepted=False)
    assert get_congeniality(example_workspace)["cy"] == pytest.approx(0.02002, abs=1e-5)


@pytest.mark.parametrize(("hours", "acceptance"), [(2, 1), (30, 0)])
def test_a_matching_visit_within_the_attribution_window_is_an_acceptance(
    example_workspace, hours, acceptance
):
    for _ in range(2):
        example_workspace.next_services("ana", k=2, record=True)
    example_workspace.add_visits(build_category_visits("ana", "P", LAST_VISIT_TIME + timedelta(hours=hours)))
    assert dict(example_workspace.congenial_users("ana")["user", "acceptance"].rows()) == {
        "bob": acceptance,
        "cy": 0,
    }


def test_acceptance_expires_after_90_days(example_workspace):
    example_workspace.give_feedback("ana", "Bar", accepted=True, at=LAST_VISIT_TIME)
    for days, acceptance in ((89, 1), (91, 0)):
        example_workspace.add_visits(build_category_visits("ana", "G", LAST_VISIT_TIME + days * DAY))
        assert example_workspace.congenial_users("ana").filter(user="cy")["acceptance"].item() == acceptance


def test_without_a_matching_pattern_the_model_backs_off_with_a_note(example_workspace):
    assert not example_workspace.next_services("ana")["reason"].str.contains("pattern").any()
    example_workspace.add_visits(build_category_visits("ana", "C", LAST_VISIT_TIME + DAY))
    recommendations = example_workspace.next_services("ana")
    assert recommendations["category"].to_list() == ["Café", "Gym", "Pharmacy"]
    assert recommendations["reason"].str.contains("no congenial user's pattern matches").all()
