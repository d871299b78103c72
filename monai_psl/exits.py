"""How a program ends on a user's error: one message, and an exit status."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from monai_psl.errors import PslError, UsageError, printable


def exit_status(error: BaseException) -> int:
    """2 for a wrong call, 130 for an interruption, and else 1."""
    return 130 if isinstance(error, KeyboardInterrupt) else 2 if isinstance(error, UsageError) else 1


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Exits with one message and the `exit_status`. SIGTERM stops as cleanly as Ctrl-C."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        try:
            yield
        except (PslError, OSError) as error:
            print(f"Error: {printable(error)}", file=sys.stderr)
            sys.exit(exit_status(error))
        except KeyboardInterrupt as stop:
            print("\nStopped. Run the command again to finish; a training needs --resume.", file=sys.stderr)
            sys.exit(exit_status(stop))
