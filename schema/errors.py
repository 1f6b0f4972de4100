"""The errors that flatlite raises on purpose."""


class Error(Exception):
    """Says what went wrong; `hint` says what to do next."""

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class InvalidModel(Error, ValueError):
    """A file is damaged, or a graph contradicts itself."""


class Unsupported(Error):
    """The model is valid, but cannot be converted or run exactly."""


class UsageError(Error, ValueError):
    """An option is wrong, or does not fit the model."""


class CheckFailed(Error):
    """A model ran and gave other results than its reference, or did not run."""


def require(condition: object, message: str) -> None:
    """Refuse a model that breaks an operator's rules."""
    if not condition:
        raise InvalidModel(message)
