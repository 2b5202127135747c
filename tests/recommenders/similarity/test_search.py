import math
from collections import Counter, defaultdict
from itertools import product

import numpy as np
import pytest

from sojourn.recommenders.next_category.baselines import CosineModel, PathSimModel
from sojourn.recommenders.similarity.neighbours import UserNeighbours
from sojourn.recommenders.similarity.search import find_nearest_neighbours
from sojourn.recommenders.similarity.user_vectors import build_trigram_vectors


@pytest.fixture
def visit_index(empty_workspace, simulated_city):
    empty_workspace.add_places(simulated_city.places.filter(simulated_city.places["category"] != "Bar"))
    empty_workspace.add_visits(simulated_city.visits.sort("time").head(2500))
    return empty_workspace._runtime.copy_index()


def group_trigram_angles(visits, column):
    visits = visits if column == "place" else visits[visits["category"] > 0]
    angles = defaultdict(list)
    for start in range(len(visits) - 2):
        angles[tuple(visits[column][start : start + 3])].append(visits["minute"][start] / 1440 * 2 * math.pi)
    return angles, len(visits) - 2


def compute_simtra(left_visits, right_visits):
    total = 0
    for column in ("place", "category"):
        (left_angles, left_count), (right_angles, right_count) = (
            group_trigram_angles(left_visits, column),
            group_trigram_angles(right_visits, column),
        )
        for trigram in left_angles.keys() & right_angles.keys():
            time_similarity = np.mean(
                [
                    (1 + math.cos(left - right)) / 2
                    for left, right in product(left_angles[trigram], right_angles[trigram])
                ]
            )
            total += (
                0.5
                * time_similarity
                * math.sqrt(len(left_angles[trigram]) / left_count * len(right_angles[trigram]) / right_count)
            )
    return total


def compute_dot_product(left, right, column):
    left_counts, right_counts = (Counter(visits[column].tolist()) for visits in (left, right))
    return sum(count * right_counts[key] for key, count in left_counts.items() if key or column == "place")


def compute_cosine(left, right):
    return compute_dot_product(left, right, "category") / math.sqrt(
        compute_dot_product(left, left, "category") * compute_dot_product(right, right, "category")
    )


def compute_pathsim(left, right):
    return (
        2
        * compute_dot_product(left, right, "place")
        / (compute_dot_product(left, left, "place") + compute_dot_product(right, right, "place"))
    )


@pytest.mark.parametrize(
    ("build_vectors", "compute_similarity"),
    [
        (build_trigram_vectors, compute_simtra),
        (CosineModel.build_user_vectors, compute_cosine),
        (PathSimModel.build_user_vectors, compute_pathsim),
    ],
)
def test_the_search_equals_a_brute_force_search(visit_index, build_vectors, compute_similarity):
    neighbours, users = (
        UserNeighbours.from_user_vectors(
            build_vectors(visit_index.index_arrays, visit_index.get_visit_log())
        ),
        range(1, 41),
    )
    for user in users[::8]:
        expected_similarities = {
            other_user: compute_similarity(visit_index.visits[user], visit_index.visits[other_user])
            for other_user in users
            if other_user != user
        }
        neighbour_indices, similarities = neighbours.get_neighbours(visit_index.index_arrays, user)
        assert len(neighbour_indices) > 5
        assert similarities == pytest.approx(
            [expected_similarities[other_user] for other_user in neighbour_indices], rel=1e-4
        )
        expected_top_similarities = sorted(
            (value for value in expected_similarities.values() if value > 1e-6), reverse=True
        )[:30]
        assert similarities == pytest.approx(expected_top_similarities, rel=1e-4)


def test_truncated_posting_lists_have_a_recall_above_80_percent(visit_index):
    vectors = build_trigram_vectors(visit_index.index_arrays, visit_index.get_visit_log())
    exact, approximate = (
        find_nearest_neighbours(vectors)[0],
        find_nearest_neighbours(vectors, max_postings=4)[0],
    )
    recall = np.mean(
        [
            len(set(exact_row[:10]) & set(approximate_row[:10])) / 10
            for exact_row, approximate_row in zip(exact, approximate, strict=True)
        ]
    )
    assert 0.8 < recall < 1
