"""Invalid input, interrupts and I/O errors end in one line and an exit status, with no traceback."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from cltr.errors import InputError


@contextmanager
def report_failures(command: str) -> Iterator[None]:
    """Exit with 2 for invalid input, 130 for an interrupt of `command`, and 1 for an I/O error."""
    try:
        yield
    except InputError as error:
        _exit_with_error(str(error), 2)
    except KeyboardInterrupt:
        remedy = " Run the same command with its out= and resume=true to continue." if command == "train" else ""
        _exit_with_error(f"Interrupted.{remedy}", 130)
    except Exception as error:
        # Lightning's logger raises a ValueError from a failed write.
        cause = error.__cause__ if isinstance(error, ValueError) else error
        if not isinstance(cause, OSError):
            raise
        location = f": {cause.filename}" if cause.filename else ""
        _exit_with_error(f"{cause.strerror or cause}{location}. Earlier results are whole.", 1)


def report_thread_failure(failure: threading.ExceptHookArgs) -> None:
    """A `threading.excepthook`. TensorBoard's writer raises its OSError again in the main thread, which reports it."""
    is_event_writer = type(failure.thread).__module__.startswith("tensorboard.")
    if not (is_event_writer and isinstance(failure.exc_value, OSError)):
        threading.__excepthook__(failure)


def _exit_with_error(message: str, status: int) -> NoReturn:
    print(f"cltr: {message}", file=sys.stderr)
    sys.exit(status)
