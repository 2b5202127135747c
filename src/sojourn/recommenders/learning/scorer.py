"""An additive ensemble of a dense network and boosted trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from sojourn.core.artifacts import ModelArtifact, declare_rows
from sojourn.core.errors import WorkspaceError
from sojourn.recommenders.learning.network import DenseNetwork, NetworkConfig, fit_ranking_network
from sojourn.recommenders.learning.ranking_groups import Float32Array, RankingGroups, compute_ranking_loss
from sojourn.recommenders.learning.scaling import FeatureScaler, fit_feature_scaler
from sojourn.recommenders.learning.trees import TreeEnsemble, add_tree_scores, fit_residual_trees

NETWORK_WEIGHT_GRID = np.arange(0.5, 1.21, 0.02)
TREE_WEIGHT_GRID = np.arange(0, 1.21, 0.2)


@dataclass
class EnsembleScorer:
    scaler: FeatureScaler
    network: DenseNetwork
    trees: TreeEnsemble

    @classmethod
    def fit(
        cls,
        training_groups: RankingGroups,
        validation_groups: RankingGroups,
        config: NetworkConfig,
        rng: np.random.Generator,
    ) -> Self:
        """Fit the network, then trees on its residuals, and weight both on `validation_groups`.

        The features of both groups are scaled in place.
        """
        scaler = fit_feature_scaler(training_groups.features)
        scaler.transform_in_place(training_groups.features)
        scaler.transform_in_place(validation_groups.features)
        network = fit_ranking_network(training_groups, config, rng)
        trees = fit_residual_trees(
            training_groups, network.compute_scores(training_groups.features), int(rng.integers(1 << 31))
        )
        network_scores = network.compute_scores(validation_groups.features)
        tree_scores = np.zeros_like(network_scores)
        add_tree_scores(trees, validation_groups.features, tree_scores)
        network_weight, tree_weight = min(
            product(NETWORK_WEIGHT_GRID.tolist(), TREE_WEIGHT_GRID.tolist()),
            key=lambda weights: compute_ranking_loss(
                weights[0] * network_scores + weights[1] * tree_scores, validation_groups
            ),
        )
        network.weights[-1] *= network_weight
        trees.node_values[trees.split_features < 0] *= tree_weight
        return cls(scaler, network, trees)

    def compute_scores(self, features: Float32Array) -> Float32Array:
        """Compute logits, whose softmax over a group gives its probabilities. Overwrites `features`."""
        self.scaler.transform_in_place(features)
        scores = self.network.compute_scores(features)
        add_tree_scores(self.trees, features, scores)
        return scores

    def export_artifact(self, feature_names: Sequence[str]) -> ModelArtifact:
        arrays = self.scaler._asdict() | self.trees._asdict() | self.network.to_arrays()
        return ModelArtifact.create(declare_rows(None, arrays), feature_names=list(feature_names))

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact, feature_names: Sequence[str]) -> Self:
        """Restore a scorer, provided that it was trained on `feature_names` in this order."""
        if artifact.metadata["feature_names"] != list(feature_names):
            raise WorkspaceError(
                "The model was trained on other features than this version of Sojourn uses. Train again."
            )
        arrays = artifact.get_values()
        scaler, trees = ([arrays[name] for name in part._fields] for part in (FeatureScaler, TreeEnsemble))
        return cls(FeatureScaler(*scaler), DenseNetwork.from_arrays(arrays), TreeEnsemble(*trees))
