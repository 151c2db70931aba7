"""Expected errors. The CLI prints their message and code without a traceback."""

from functools import partial
from typing import Any


class MeterhouseError(Exception):
    """An operation failed. `code` is a stable identifier, listed in docs/errors.md."""

    exit_status = 1

    def __init__(self, message: str, *, code: str) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        """Preserve `code` when the error is pickled by a worker process."""
        return partial(type(self), code=self.code), self.args, vars(self)


class UserError(MeterhouseError):
    """Invalid arguments, configuration or input data. The message names the fix."""

    exit_status = 2


class InsufficientDataError(UserError):
    """The data is present but cannot support the model."""


class MissingInputError(UserError):
    """A model's input is not configured. The pipeline skips the stage instead of failing."""
