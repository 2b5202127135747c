from support import build_visits, get_recommended_places


def test_each_baseline_ranks_by_its_own_counts(empty_workspace):
    empty_workspace.add_visits(
        build_visits("ana", ["work", "home", "work", "home", "work", "home", "home", "gym", "shop", "gym"])
    )
    for user in "xyz":
        empty_workspace.add_visits(build_visits(user, ["park", "park"], category="Park"))
    for model, expected_places in (
        ("popular", ["park", "home", "work"]),
        ("frequent", ["home", "work", "gym"]),
        ("markov", ["shop"]),
    ):
        empty_workspace.train("next", model=model, activate=True)
        assert get_recommended_places(empty_workspace, "ana", k=len(expected_places)) == expected_places


def test_markov_backs_off_to_the_transitions_of_all_users(empty_workspace):
    for user in "xyz":
        empty_workspace.add_visits(build_visits(user, ["station", "kiosk"], category="Shop"))
    empty_workspace.add_visits(build_visits("ana", ["home", "home", "station"]))
    empty_workspace.train("next", model="markov")
    assert get_recommended_places(empty_workspace, "ana", k=2) == ["kiosk", "home"]
