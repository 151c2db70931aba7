"""Errors in input files, and translation of disk-full errors from libraries."""

from collections.abc import Iterator
from contextlib import contextmanager

from meterhouse.ml.core.errors import MeterhouseError, UserError

# Messages of the operating system and SQLite, which libraries wrap in their own exceptions.
DISK_FULL_MESSAGES = (
    "No space left on device",
    "Disk quota exceeded",
    "File too large",
    "database or disk is full",
    "disk I/O error",
)


class InputError(UserError):
    """Invalid content in a file. The caller that opened the file adds its name."""

    def __init__(self, cause: str, line: int | None = None, *, code: str) -> None:
        super().__init__(cause, code=code)
        self.line = line

    def with_file_name(self, file_name: str) -> UserError:
        """Return a UserError with the same code, prefixed with `file_name` and the line number."""
        location = file_name if self.line is None else f"{file_name}, line {self.line}"
        return UserError(f"{location}: {self}", code=self.code)


@contextmanager
def translate_disk_full_error() -> Iterator[None]:
    """Replace an exception caused by a full disk with a MeterhouseError."""
    try:
        yield
    except MeterhouseError:
        raise
    except Exception as error:
        error_text = f"{error} {error.__cause__} {error.__context__}"
        for message in DISK_FULL_MESSAGES:
            if message in error_text:
                raise MeterhouseError(
                    f"The disk appears to be full ({message}). The published results are "
                    "unchanged. Free some space and run again.",
                    code="disk_full",
                ) from None
        raise
