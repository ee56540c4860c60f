"""The one exception for mistakes that a user can mend."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A wrong path, setting, image or model file. The message names the cause."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or else lists them all."""
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, 1)
    return f"Did you mean {close[0]}?" if close else f"Choices: {', '.join(choices)}."
