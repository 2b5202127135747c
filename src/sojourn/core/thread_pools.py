"""The usable CPU count, and thread pools of that size."""

import os
from concurrent.futures import ThreadPoolExecutor

from sojourn.core import progress


def count_usable_cores(max_count: int | None = None) -> int:
    core_count = os.process_cpu_count() or 1
    return min(core_count, max_count or core_count)


def create_thread_pool(max_threads: int | None = None) -> ThreadPoolExecutor:
    """Create a pool with one thread per usable core. Its threads inherit the caller's progress display."""
    return ThreadPoolExecutor(
        count_usable_cores(max_threads), initializer=progress.create_thread_initializer()
    )
