"""What all commands share: flag parsing, logging, and plain error messages."""

import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from absl import app, flags

from bvwc_jax.cli import process
from bvwc_jax.configs.values import BARE
from bvwc_jax.core.errors import InputError, suggestion

# absl's own flags.
_LOGGING = ("verbosity", "v", "log_dir", "logtostderr", "alsologtostderr")
# absl appends this to the help of a repeatable flag, even after a full stop.
_ABSL_REPEAT = ";\n    repeat this option to specify a list of values"


class Arguments(NamedTuple):
    """What a main is given besides its own flags.

    Attributes:
      paths: The words of the command line that are not flags.
      overrides: The `--config.KEY=VALUE` flags, by dotted key.

    Examples:
      >>> arguments = bv.mains.Arguments(["photos"], {"codebook.size": "64"})
      >>> bv.get_config("llc", arguments.overrides).codebook.size
      64
    """

    paths: list[str]
    overrides: dict[str, Any]

    def needed_paths(self) -> list[str]:
        """The paths, of which there must be one."""
        if not self.paths:
            raise InputError("Give at least one image or folder. See --help.")
        return self.paths


def run(
    main: Callable[[Arguments], None],
    values: flags.FlagValues,
    usage: str | None,
    argv: Sequence[str] | None = None,
    *,
    takes_paths: bool = False,
) -> NoReturn:
    """Runs an absl main as the commands are run, and exits.

    A user's mistake ends with one message and no traceback.

    Args:
      main: Takes the `Arguments`.
      values: The main's own flags. With one named `config`, `--config.KEY` works too.
      usage: The text of `--help`.
      argv: The words to parse, if not those of the command line.
      takes_paths: Whether words that are not flags are allowed.

    Examples:
      >>> from absl import flags
      >>> def main(arguments):
      ...     print(arguments.paths)
      >>> try:
      ...     bv.mains.run(main, flags.FlagValues(), "", ["a.jpg"], takes_paths=True)
      ... except SystemExit:
      ...     pass
      ['a.jpg']
    """
    words = list(sys.argv[1:] if argv is None else argv)
    if {"-h", "--help", "--helpfull", "--helpshort"} & set(words):
        process.configure()
        print(f"{usage}\n{_flag_help(values)}")
        sys.exit(0)

    def parse(_: list[str]) -> Arguments:
        arguments = _parse(words, values)
        if arguments.paths and not takes_paths:
            lines = [
                line for line in str(usage).splitlines() if line.startswith("Usage")
            ]
            hint = lines[0] if lines else "See --help."
            raise InputError(f"Unexpected argument {arguments.paths[0]}. {hint}")
        return arguments

    def start(arguments: Arguments) -> None:
        process.configure()
        process.follow_logging_flags()
        with process.keeping_compiled_code():
            main(arguments)
        sys.stdout.flush()

    try:
        app.run(start, ["bvwc"], flags_parser=parse)
    except (InputError, OSError, MemoryError) as error:
        print(f"Error: {str(error) or 'Out of memory.'}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


def require(*holders: Any) -> list[str]:
    """Checks that some flags were given.

    Args:
      *holders: What `flags.DEFINE_string` returned for each.

    Returns:
      Their values.

    Examples:
      >>> from absl import flags
      >>> values = flags.FlagValues()
      >>> data = flags.DEFINE_string("data", None, "The images.", values)
      >>> _ = values(["main", "--data=photos"])
      >>> bv.mains.require(data)
      ['photos']
    """
    if missing := [f"--{holder.name}" for holder in holders if not holder.value]:
        raise InputError(f"Missing {' and '.join(missing)}. See --help.")
    return [str(holder.value) for holder in holders]


def _flag_help(values: flags.FlagValues) -> str:
    lines = []
    for name in values:
        flag = values[name]
        default = f" Default: {flag.default_unparsed}." if flag.default else ""
        text = flag.help.replace(_ABSL_REPEAT, " It can be repeated.")
        lines += [f"  --{name}", flags.text_wrap(text + default, 80, " " * 6)]
    lines.append(
        "absl's --flagfile, --verbosity, --log_dir and --alsologtostderr work too."
    )
    return "\n".join(lines)


def _parse(words: list[str], values: flags.FlagValues) -> Arguments:
    plain, logging, overrides = ["bvwc"], ["bvwc"], dict[str, Any]()
    try:
        words = values.read_flags_from_files(words, force_gnu=True)
    except flags.Error as error:
        raise InputError(str(error)) from None
    while words:
        word = words.pop(0)
        name, equals, value = word.partition("=")
        value_follows = not equals and words and not words[0].startswith("--")
        if word == "--":
            plain, words = [*plain, word, *words], []
        elif name.startswith("--config.") and "config" in values:
            stated = value if equals else words.pop(0) if value_follows else BARE
            overrides[name.removeprefix("--config.")] = stated
        elif name.startswith("--noconfig.") and "config" in values and not equals:
            overrides[name.removeprefix("--noconfig.")] = "false"
        elif name.lstrip("-").removeprefix("no") in _LOGGING and name[0] == "-":
            flag = flags.FLAGS[name.lstrip("-").removeprefix("no")]
            logging += (
                [word, words.pop(0)] if value_follows and not flag.boolean else [word]
            )
        elif name.startswith("--"):
            name = name[2:].replace("-", "_")
            # absl would take the next flag for the value.
            if name in values and not (equals or value_follows or values[name].boolean):
                raise InputError(f"--{name} needs a value. See --help.")
            plain.append(f"--{name}{equals}{value}")
        else:
            plain.append(word)
    values.unparse_flags()
    values.set_gnu_getopt()
    try:
        for name in _LOGGING:  # An earlier main of this process may have set them.
            flags.FLAGS[name].unparse()
        flags.FLAGS(logging)
        return Arguments(values(plain)[1:], overrides)
    except flags.UnrecognizedFlagError as error:
        hint = suggestion(f"--{error.flagname}", [f"--{name}" for name in values])
        raise InputError(f"Unknown flag --{error.flagname}. {hint}") from None
    except flags.Error as error:
        raise InputError(str(error)) from None
