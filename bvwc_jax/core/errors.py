"""The one exception for mistakes that a user can fix, and helpers for messages."""

import difflib
from collections.abc import Collection, Iterable


class InputError(ValueError):
    """The error for a wrong path, setting, image or model file. It names the cause.

    Examples:
      >>> try:
      ...     bv.get_config("bvwx")
      ... except bv.InputError as error:
      ...     print(error)
      Unknown preset bvwx. Did you mean bvwc?
    """


def require(condition: object, message: str) -> None:
    """Raises `InputError` unless the condition holds."""
    if not condition:
        raise InputError(message)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns a hint for a mistyped name.

    Args:
      word: What was typed.
      choices: The valid names.

    Returns:
      A sentence that offers the closest choice, or else lists them all.

    Examples:
      >>> bv.mains.suggestion("trian", ["train", "predict"])
      'Did you mean train?'
    """
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, 1)
    return f"Did you mean {close[0]}?" if close else f"Choices: {', '.join(choices)}."


def one_of(word: str, choices: Collection[str], what: str) -> str:
    """Returns `word` if it is one of the choices, and raises `InputError` if not."""
    if word not in choices:
        raise InputError(f"Unknown {what} {word}. {suggestion(str(word), choices)}")
    return word


def plural(count: int, noun: str) -> str:
    """Gives "1 image" or "2 images"."""
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"


def some(names: Iterable[object], limit: int = 3) -> str:
    """Lists the first few names, and counts the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
