"""Compare a training step of SSTP's `paper` preset with the machine's matmul rate, and time its graphs.

Usage: python benchmarks/sstp.py CHECKINS.parquet
"""

import statistics
import sys
import tempfile
import time

import numpy as np
import torch
from harness import measure_best_time, print_comparison
from torch.utils.flop_counter import FlopCounterMode

import sojourn
from sojourn.recommenders.next_place.sstp.dataset import SequenceDataset
from sojourn.recommenders.next_place.sstp.settings import PRESETS
from sojourn.recommenders.next_place.sstp.trainer import Trainer

MATRIX_SIZE = 2048
STEP_COUNT = 6


def main(path: str) -> None:
    with tempfile.TemporaryDirectory() as directory, sojourn.open(directory) as workspace:
        workspace.import_files(path)
        visit_index = workspace._runtime.copy_index()
    settings, visit_log, rng = PRESETS["paper"], visit_index.get_visit_log(), np.random.default_rng(0)
    graph_seconds, dataset = measure_best_time(
        lambda: SequenceDataset.from_visits(visit_index, visit_log, settings, 0)
    )

    windows = np.concatenate(dataset.sample_training_batches(settings, rng))
    full_windows = windows[windows["stop"] - windows["start"] == settings.length][: settings.batch_size]
    trainer, durations = Trainer(dataset, settings, torch.device("cpu")), []
    with FlopCounterMode(display=False) as counter:
        trainer.train_batch(full_windows, 0, rng)
    for step_index in range(STEP_COUNT):
        start_time = time.perf_counter()
        trainer.train_batch(full_windows, step_index, rng)
        durations.append(time.perf_counter() - start_time)
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE)
    gflop_per_s = 2 * MATRIX_SIZE**3 / measure_best_time(lambda: matrix @ matrix)[0] / 1e9
    step_seconds, step_gflop = statistics.median(durations), counter.get_total_flops() / 1e9

    print(
        f"{len(full_windows)} sequences of {settings.length}, "
        f"{len(dataset.vocabulary.place_id_hashes):,} places"
    )
    measurements = {
        "step_s": step_seconds,
        "step_gflop": step_gflop,
        "machine_gflop_per_s": gflop_per_s,
        "graphs_and_sequences_s": graph_seconds,
    }
    print_comparison({"paper preset": measurements})
    print(
        f"A step takes {step_seconds / (step_gflop / gflop_per_s):.2f} times as long "
        "as its matrix multiplications alone"
    )


if __name__ == "__main__":
    main(sys.argv[1]) if sys.argv[1:] else sys.exit(__doc__)
