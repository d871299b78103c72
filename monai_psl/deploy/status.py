"""The app's outcome as a file in its output, because a packaged app's entry point always exits with 0."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from monai_psl.denoising import Summary
from monai_psl.exits import exit_status
from monai_psl.io.staging import staged

STATUS_FILE = "monai-psl-status.json"


@contextmanager
def recording_status(output: Path, summary: Callable[[], Summary]) -> Iterator[None]:
    """Say "running" at once, so that a killed app never leaves an earlier run's success behind."""

    def write(status: str, code: int | None, message: str) -> None:
        scans = [asdict(row) for row in summary().rows]
        content = {"status": status, "exit_status": code, "message": message, "scans": scans}
        with staged([output / STATUS_FILE]) as (draft,):
            draft.write_text(json.dumps(content, indent=2) + "\n")

    write("running", None, "")
    try:
        yield
    except BaseException as error:
        stopped = isinstance(error, KeyboardInterrupt)
        with suppress(OSError):  # the first error is the one to show
            write("stopped" if stopped else "failed", exit_status(error), str(error))
        raise
    write("succeeded", 0, str(summary()))
