"""Files that are not what their names say, such as a download that failed."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from lutnas.errors import InputError

HEAD_BYTES = 8192
_AGAIN = "Download or copy it again."
# Each entry has a pattern for a file's first bytes, what such a file is, and the fix.
_TEXTS = [
    (rb"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull` to fetch the file."),
    (rb"(\.\./)*(\.git|/)annex/objects|/annex/", "a git-annex pointer", "Run `git annex get`."),
    (rb"bplist00.*NSURLNameKey", "an iCloud placeholder", "Download it in the Finder."),
    (rb"<(!doctype html|html|head)\b", "a web page", "Download the file itself, not its page."),
    (rb"(<\?xml[^>]*>\s*)?<Error>", "a server's error message", _AGAIN),
    (rb'\{\s*"(error|message|detail)"\s*:', "a server's error message", _AGAIN),
    (
        rb"(40[134]:? )?(entry )?(not found|forbidden|unauthorized)\s*\Z",
        "a server's error message",
        _AGAIN,
    ),
    (rb"\0+\Z", "all zeros, as a download that never finished is", _AGAIN),
    (rb"\Z", "empty", _AGAIN),
]


def true_nature(head: bytes, expected: tuple[str, ...] = ()) -> tuple[str, str] | None:
    """Return what a file really is and how to fix that, judging by its first bytes.

    Return None if its type is unknown, or has one of the `expected` suffixes.
    """
    import filetype

    if found := _failed_download(head):
        return found
    suffix = filetype.guess_extension(head[:HEAD_BYTES])
    if suffix and suffix not in expected:
        return f"really a .{suffix} file", "Check the path, or convert it."
    return None


def _failed_download(head: bytes) -> tuple[str, str] | None:
    start = head[:HEAD_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip()
    for pattern, nature, fix in _TEXTS:
        if re.match(pattern, start, re.IGNORECASE | re.DOTALL):
            return nature, fix
    return None


def refuse_failed_download(path: Path) -> None:
    """Refuse a file of zeros, a pointer or a web page at once, before any slow work or import."""
    _refuse(path, _failed_download)


def refuse_impostor(path: Path, expected: tuple[str, ...] = ()) -> None:
    """Refuse a file that is a failed download or of another type than `expected`.

    Call this after reading has failed, before reporting the file as damaged.
    """
    _refuse(path, partial(true_nature, expected=expected))


def _refuse(path: Path, judge: Callable[[bytes], tuple[str, str] | None]) -> None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                found = judge(file.read(HEAD_BYTES))
            if found:
                nature, fix = found
                raise InputError(f"{path} is {nature}. {fix}") from None
