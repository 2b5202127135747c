"""The response body that counts the added and rejected rows of a write."""

from collections import Counter
from typing import Any

from sojourn.workspace.import_batch import Imported


def build_import_summary(imported: Imported) -> dict[str, Any]:
    rejected_counts = Counter[str]()
    for report in imported.report:
        rejected_counts.update(report.left_out)
    added_counts = {table: getattr(imported, table) for table in ("fixes", "visits", "places")}
    return added_counts | {"left_out": dict(rejected_counts)}
