"""The errors that callers are meant to catch. Each message names the cause and the fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class LutnasError(Exception):
    """Base of every deliberate error."""


class InputError(LutnasError, ValueError):
    """The input or the request is wrong, so trying again cannot help. Exit status 2."""


class RunError(LutnasError, RuntimeError):
    """The device, the disk or the run failed. Finished work is kept. Exit status 1."""


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Our errors from within begin with `subject`, such as a file or a row."""
    try:
        yield
    except LutnasError as error:
        raise type(error)(f"{subject}: {error}") from None
