"""Budget allocation and ensemble selection for the `auto` model."""

import numpy as np

from sojourn.core.dependencies import has_torch
from sojourn.timeseries.activity.series_matrix import FloatArray
from sojourn.timeseries.forecast.model import compute_mean_loss
from sojourn.timeseries.forecast.registry import BASELINE_NAMES

SELECTION_ROUNDS = 10
MIN_STEPS_BY_MODEL = {"boosted": 20, "stgwnn": 40}
MIN_NETWORK_BUDGET_S = 10  # A smaller budget does not justify loading PyTorch.
NETWORK_BUDGET_FRACTION = 0.4


def allocate_model_budgets(step_count: int, budget_s: float) -> tuple[dict[str, float], list[str]]:
    """Return the budget in seconds of each model to fit, and notes on skipped models."""
    budgets_s: dict[str, float] = dict.fromkeys(BASELINE_NAMES, 0)
    if step_count < MIN_STEPS_BY_MODEL["boosted"]:
        return budgets_s, [
            f"With fewer than {MIN_STEPS_BY_MODEL['boosted']} steps, only the baselines are fitted."
        ]
    network_budget_s = NETWORK_BUDGET_FRACTION * budget_s
    reasons = {
        "PyTorch is not installed": not has_torch(),
        "the series is too short": step_count < MIN_STEPS_BY_MODEL["stgwnn"],
        "the budget is too small": network_budget_s < MIN_NETWORK_BUDGET_S,
    }
    for reason in filter(reasons.get, reasons):
        return budgets_s | {"boosted": budget_s}, [f"stgwnn is skipped: {reason}."]
    return budgets_s | {"boosted": budget_s - network_budget_s, "stgwnn": network_budget_s}, []


def select_ensemble_weights(errors: dict[str, FloatArray], loss: str) -> dict[str, float]:
    """Weight the models by greedy forward selection with replacement (Caruana's ensemble selection)."""
    selected_names: list[str] = []
    error_sum = np.zeros_like(next(iter(errors.values())))
    losses = []
    for member_count in range(1, SELECTION_ROUNDS + 1):
        candidate_losses = {
            name: compute_mean_loss((error_sum + model_errors) / member_count, loss)
            for name, model_errors in errors.items()
        }
        selected_names.append(min(candidate_losses, key=candidate_losses.__getitem__))
        losses.append(candidate_losses[selected_names[-1]])
        error_sum += errors[selected_names[-1]]
    selected_names = selected_names[: int(np.argmin(losses)) + 1]
    return {
        name: selected_names.count(name) / len(selected_names)
        for name in sorted(dict.fromkeys(selected_names), key=selected_names.count)[::-1]
    }
