"""The command line: parse, call one function, print."""

import json
import os
import sys
from collections.abc import Sequence

from lutnas.cli.parser import parse
from lutnas.errors import InputError, LutnasError, RunError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    try:
        from lutnas.cli.commands import run

        run(arguments)
        sys.stdout.flush()
    except LutnasError as error:
        return _fail(error, arguments.json)
    except BrokenPipeError:  # as in `lutnas export | head`
        _drop_output()
        return 1
    except OSError as error:
        if is_about_output := error.filename is None:
            _drop_output()
        failure = RunError(f"{error}. Check the disk's space and permissions.")
        return _fail(failure, arguments.json and not is_about_output)
    except KeyboardInterrupt:
        print("Interrupted. Finished work is kept: run it again to go on.", file=sys.stderr)
        return 130
    return 0


def _fail(error: LutnasError, as_json: bool) -> int:
    print(f"lutnas: {error}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": str(error)}))
    return 2 if isinstance(error, InputError) else 1


def _drop_output() -> None:
    """Or Python would try again to write it on the way out, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
