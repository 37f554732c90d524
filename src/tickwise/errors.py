"""The errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class TickwiseError(Exception):
    """Base of every error that Tickwise raises on purpose."""


class InputError(TickwiseError, ValueError):
    """A file, option or argument cannot be used, passes a limit, or would not fit in memory.

    The message names it, and the remedy.
    """


class SimulationError(TickwiseError):
    """A run that had started cannot go on, as when a state or a gradient is no longer finite."""


class GradientOverflowError(SimulationError):
    """A gradient has outgrown its dtype."""


@contextmanager
def naming(what: str) -> Iterator[None]:
    """Say, in front of an `InputError` from inside the block, what it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{what}: {error}") from None


def printable(text: object) -> str:
    """Names from users' files stay text in a terminal, and never become control codes."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))
