"""Running a function in a fresh interpreter, without multiprocessing's demands on the caller's script."""

from __future__ import annotations

import pickle
import signal
import sys
from collections.abc import Callable
from typing import TypeVar

from keyratio.errors import Error

Result = TypeVar("Result")

_PROGRAM = f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {__name__} as m; m._serve()"
_STARTED = b"+"


class ChildFailed(Error):
    """The child could not start, was killed, or raised something other than a keyratio error."""


class ChildCrashed(ChildFailed):
    """The function itself brought the child down."""


def run_in_child(action: Callable[[], Result]) -> Result:
    """`action` and its result must pickle."""
    import subprocess
    from tempfile import TemporaryFile

    try:
        with TemporaryFile() as reply:  # not stdout, where anything may print
            child = subprocess.run(
                [sys.executable, "-P", "-c", _PROGRAM, str(reply.fileno())],
                input=pickle.dumps(sys.path) + pickle.dumps(action),
                capture_output=True,
                pass_fds=[reply.fileno()],
            )
            reply.seek(0)
            started, answer = reply.read(1), reply.read()
    except OSError as error:
        raise ChildFailed(f"cannot start {sys.executable!r}: {error.strerror}") from None
    if child.returncode or not answer:
        crashed = started and -child.returncode in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE)
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise (ChildCrashed if crashed else ChildFailed)(last_words or f"exit status {child.returncode}")
    outcome: Result | Error = pickle.loads(answer)
    if isinstance(outcome, Error):
        raise outcome
    return outcome


def _serve() -> None:
    action = pickle.load(sys.stdin.buffer)
    with open(int(sys.argv[1]), "wb") as reply:
        reply.write(_STARTED)
        reply.flush()
        try:
            outcome = action()
        except Error as error:
            outcome = error
        pickle.dump(outcome, reply)
