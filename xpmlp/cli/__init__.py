"""The `xpmlp` command. Each subcommand is a module, loaded only once its options are parsed."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from xpmlp import BackendError, DivergenceError, EngineError
from xpmlp.cli.parsing import UsageError, as_flags, parse
from xpmlp.cli.printing import remark
from xpmlp.system import is_closed_pipe

MISTAKES = ValueError, OSError, ImportError, MemoryError, BackendError, DivergenceError, EngineError
FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: remark(f"xpmlp: note: {message}")
            options = parse(sys.argv[1:] if arguments is None else arguments)
            import_module(f"xpmlp.cli.{options.command}").run(options)
            sys.stdout.flush()
    except KeyboardInterrupt:
        remark("xpmlp: interrupted.")
        return INTERRUPTED
    except MISTAKES as error:
        if is_closed_pipe(error):  # Python would complain again on its way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return PIPE_CLOSED
        remark(f"xpmlp: error: {_message(error)}")
        return MISUSED if isinstance(error, UsageError) else FAILED
    return 0


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return " ".join(as_flags(str(error)).splitlines()) or type(error).__name__
