"""Stored names of the next-category models that changed after format 1."""

from sojourn.core.artifact_migration import RenameTable

FORMAT_1_RENAMES = RenameTable(
    features={
        "mode": "time_mode",
        "unexplained": "unassigned_mass",
        "first_guess": "prior_probability",
        "of_own_places": "visited_probability",
        "of_new_places": "unvisited_probability",
        "of_best_place": "max_place_probability",
        "visits": "category_visit_count",
        "tried_share": "distinct_place_ratio",
        "hours_since": "hours_since_last",
        "after_one": "bigram_share",
        "after_two": "trigram_share",
        "is_last": "is_last_category",
        "crowd_share": "global_share",
        "crowd_move": "global_transition_share",
        "hour_fit": "hour_lift",
        "day_fit": "day_type_lift",
        "loyalty": "visits_per_visitor",
        "share_these_days": "share_daily_decay",
        "share_these_months": "share_monthly_decay",
        "share_all_alike": "share_joint_similarity",
    }
)
