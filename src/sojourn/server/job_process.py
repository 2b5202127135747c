"""Runs one job: reads its request from stdin, and writes progress and the result to stdout as NDJSON."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sojourn
from sojourn.core.error_log import log_exception
from sojourn.core.errors import DatabaseError
from sojourn.core.progress import ProgressCallback
from sojourn.server.job_handlers import JOB_HANDLERS
from sojourn.server.responses import DATABASE_UNAVAILABLE_MESSAGE, encode_json, get_status_code

PROGRESS_INTERVAL_S = 0.2


def main() -> None:
    message_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Redirect stdout, so that the output of libraries is not parsed as a message.

    def send_message(**message: Any) -> None:
        message_pipe.write(encode_json(message) + b"\n")
        message_pipe.flush()

    @contextmanager
    def report_progress(label: str, total: int | None) -> Iterator[ProgressCallback]:
        completed_count, next_report_time = 0, 0.0

        def advance(amount: int) -> None:
            nonlocal completed_count, next_report_time
            completed_count += amount
            if time.monotonic() >= next_report_time:
                send_message(progress={"label": label, "done": completed_count, "total": total})
                next_report_time = time.monotonic() + PROGRESS_INTERVAL_S

        advance(0)
        yield advance

    if hasattr(os, "nice"):
        os.nice(3)
    # Discard import reports, which contain user data.
    logging.getLogger("sojourn").addHandler(logging.NullHandler())
    location, job_name, arguments = json.load(sys.stdin)
    try:
        with sojourn.show_progress(report_progress), sojourn.open(location, create=False) as workspace:
            send_message(result=JOB_HANDLERS[job_name](workspace, **arguments))
    except DatabaseError as error:  # Its message has the workspace location, which an app key must not see.
        log_exception(f"The job {job_name}", error)
        send_message(status=503, error=DATABASE_UNAVAILABLE_MESSAGE)
    except sojourn.SojournError as error:
        send_message(status=get_status_code(error), error=str(error), field=getattr(error, "field", None))
    except Exception as error:
        log_exception(f"The job {job_name}", error)
        sys.exit(1)


if __name__ == "__main__":
    main()
