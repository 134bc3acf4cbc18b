"""The `evil` command. A user's mistake exits with status 2 and a message, without a traceback."""

import os
import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper

from evil_lib.cli.parser import parse

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, TextIOWrapper):  # its encoding may lack a letter of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parse(list(sys.argv[1:] if argv is None else argv))
    # Only now: these import torch, which `--help` and `--version` do not need.
    from data_prep.support.errors import InputError
    from evil_lib.cli import commands

    status = 0
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"evil: {message}", file=sys.stderr)
            status = getattr(commands, f"run_{arguments.command}")(arguments) or 0
            sys.stdout.flush()
    except InputError as error:
        print(f"evil: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (OSError, RuntimeError) as error:  # such as a folder without permission, or a loop of links
        cause = error.__context__ if str(error).startswith("Symlink loop") else error  # before Python 3.13
        if not isinstance(cause, OSError):
            raise
        print(f"evil: Cannot use {cause.filename or 'a file'}: {cause.strerror or cause}.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("evil: interrupted. The same command goes on from the last checkpoint.", file=sys.stderr)
        return INTERRUPTED
    return status
