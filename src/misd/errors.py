"""The errors and the warning that misd raises on purpose."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class MisdError(ValueError):
    """A mistake that the user can mend. The message is one line: the cause and the way out."""


class NotApplicable(MisdError):  # noqa: N818
    """Raised when the data lack what a method needs. The tables then say why."""


class NotRun(NotApplicable):
    """The same, where the method suits the data but one input of this run was not supplied."""


class NonFinite(MisdError):  # noqa: N818
    """A method gave scores that are NaN or infinite."""


class MisdWarning(UserWarning):
    """The result is usable, but the user should know how it came about."""


def warn(message: str) -> None:
    warnings.warn(message, MisdWarning, stacklevel=3)


@contextmanager
def naming_errors(file: object) -> Iterator[None]:
    """Start the message of any `MisdError` with the file that it is about."""
    try:
        yield
    except MisdError as error:
        raise MisdError(f"{file}: {str(error).removeprefix(f'{file}: ')}") from error


def did_you_mean(name: str, valid: list[str]) -> str:
    close = get_close_matches(name, valid, n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def unknown(kind: str, name: object, choices: Iterable[object]) -> MisdError:
    """The error for a name that is not among the valid ones."""
    valid = [str(choice) for choice in choices]
    hint = did_you_mean(str(name), valid)
    return MisdError(f"unknown {kind} {name!r}{hint}; choose from: {', '.join(valid)}")


def one_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 200 else text[:197] + "..."
