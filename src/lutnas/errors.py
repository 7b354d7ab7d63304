"""The errors that callers are meant to catch. Each message names the cause and the fix."""


class LutnasError(Exception):
    """Base of every deliberate error."""


class InputError(LutnasError, ValueError):
    """The input or the request is wrong, so trying again cannot help. Exit status 2."""


class RunError(LutnasError, RuntimeError):
    """The device, the disk or the run failed. Finished work is kept. Exit status 1."""
