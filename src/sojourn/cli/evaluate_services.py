import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_frame, validate_output_paths, write_evaluation_output

PRINTED_K_VALUES = [1, 3, 5, 10]


def run_next_category_evaluation(
    location: options.WorkspaceOption,
    split: options.SplitOption = "time",
    test_share: options.TestShareOption = 0.1,
    max_targets: options.MaxTargetsOption = 10_000,
    seed: options.SeedOption = 0,
    plot: options.PlotOption = None,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
) -> None:
    """Evaluate the next-category models on held-out visits."""
    from sojourn.evaluation.plots import validate_plot_path

    validate_output_paths(output)
    validate_plot_path(plot)
    with sojourn.open(location, create=False) as workspace:
        evaluation = workspace.evaluate(
            "services", split=split, test_share=test_share, max_targets=max_targets, seed=seed
        )
    write_evaluation_output(evaluation, as_json, output, plot)
    if as_json:
        return
    metrics, gains = (
        table.filter(table["n"].is_in(PRINTED_K_VALUES))
        for table in (evaluation.metrics, evaluation.acceptance)
    )
    print_frame(evaluation.steps)
    print_frame(
        metrics.sort("n", maintain_order=True), "Metrics of the top n, with the recall's 95% interval"
    )
    print_frame(gains, "Recall gain of congenial from its acceptance term")
