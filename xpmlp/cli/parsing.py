"""From the command line and a config file to one set of options. None means not given."""

import argparse
import difflib
import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from xpmlp.cli.options import COMMANDS, FLAGS, POSITIONAL, Option, options_of, path, size, widths
from xpmlp.io.json_file import read_json


class UsageError(ValueError):
    """The options are at fault, and not the data."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    summary = "Train and run multilayer perceptrons on tables and folders of pictures."
    parser = _Parser("xpmlp", description=summary, allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    parsers = {name: _subcommand(commands, name) for name in COMMANDS}
    # A subcommand's own parser lets flags come between its file names.
    if not arguments or (command := arguments[0]) not in parsers:
        parser.parse_args(arguments)
        parser.error("the command must come first")
    options, strays = parsers[command].parse_known_intermixed_args(arguments[1:])
    if strays:
        flags = [option.flag for option in options_of(command, FLAGS)]
        stray = next((x for x in strays if x.startswith("-")), strays[0]).partition("=")[0]
        cure = _nearest(stray, flags) or f"See `xpmlp {command} --help`."
        raise UsageError(f"{command} does not take {stray!r}. {cure}")
    settings = _read_config(options.config, command) if options.config else {}
    settings |= {name: value for name, value in vars(options).items() if value is not None}
    for option in options_of(command, POSITIONAL):
        if option.name not in settings and command != "info":
            raise UsageError(f"{command} needs {option.value}: {option.help}.")
    unset = dict.fromkeys(["config", *(option.name for option in POSITIONAL + FLAGS)])
    return argparse.Namespace(command=command, **unset | settings)


def check_applies(options: argparse.Namespace, kind: str) -> None:
    for option in FLAGS:
        if option.only_for not in (None, kind) and getattr(options, option.name) is not None:
            raise UsageError(f"{option.flag} is for {option.only_for}, not {kind}. Leave it out.")


def as_flags(message: str) -> str:
    """The library's messages name its arguments, as in header=False. Here that is --no-header."""
    flags = {option.name: option.flag for option in FLAGS}

    def flag(match: re.Match[str]) -> str:
        name = flags[match[1]]
        return {"True": name, "False": f"--no-{name[2:]}", None: f"{name} "}[match[2]]

    return re.sub(rf"(?<![^\s(])({'|'.join(flags)})=(True|False)?", flag, message)


def _subcommand(commands: Any, name: str) -> Any:
    about = {"help": COMMANDS[name], "description": f"{COMMANDS[name]}."}
    files = " ".join(option.value for option in options_of(name, POSITIONAL))
    usage = f"xpmlp {name} " + (f"[{files}]" if name == "info" else f"{files} [options]")
    parser = commands.add_parser(name, usage=usage, allow_abbrev=False, **about)
    for option in options_of(name, POSITIONAL):
        parser.add_argument(option.name, nargs="?", **_valued(option))
    parser.add_argument("--config", type=Path, metavar="FILE", help="options, as JSON or TOML")
    groups = {kind: parser.add_argument_group(f"for {kind}") for kind in ("tables", "pictures")}
    for option in options_of(name, FLAGS):
        add = groups.get(option.only_for or "", parser).add_argument
        if option.read is bool:
            add(option.flag, action=argparse.BooleanOptionalAction, help=option.help)
        else:
            names = ["-o", option.flag] if option.name == "output" else [option.flag]
            add(*names, action="append" if option.many else "store", **_valued(option))
    return parser


def _valued(option: Option) -> dict[str, Any]:
    return {"type": partial(_from_flag, option), "metavar": option.value, "help": option.help}


def _from_flag(option: Option, text: str) -> Any:
    try:
        return option.read(text)
    except ValueError as wanted:
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}") from None


def _read_config(file: Path, command: str) -> dict[str, Any]:
    known, settings = {option.name: option for option in options_of(command)}, {}
    for key, value in _content(file).items():
        if (name := key.strip().lower().replace("-", "_")) not in known:
            cure = _nearest(name, known) or f"Use those of `xpmlp {command} --help`."
            raise UsageError(f"{file} has the key {key!r}, which {command} does not take. {cure}")
        if value is not None:
            try:
                settings[name] = _from_config(known[name], value, file.parent)
            except ValueError as wanted:
                raise UsageError(f"{file} has {key} = {value!r}, which is not {wanted}.") from None
    return settings


def _content(file: Path) -> dict[str, Any]:
    try:
        toml = file.suffix.lower() == ".toml"
        content = tomllib.loads(file.read_text("utf-8-sig")) if toml else read_json(file)
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UsageError(f"{file} is not valid TOML in UTF-8: {error}. Correct it.") from None
    if not isinstance(content, dict):
        raise UsageError(f'{file} holds no options. Write it as {{"epochs": 100}}.')
    return content


def _from_config(option: Option, value: Any, folder: Path) -> Any:
    """A value is read from its text, as a flag's is. Paths start from the file's own folder."""
    if option.read is bool:
        if not isinstance(value, bool):
            raise ValueError("true or false")
        return value
    if isinstance(value, list) and option.read in (widths, size):
        value = ",".join(map(str, value)) or 0
    items = value if option.many and isinstance(value, list) else [value]
    if any(isinstance(item, bool | list | dict) for item in items):
        raise ValueError("text or a number")
    values: list[Any] = [option.read(str(item)) for item in items]
    return values if option.many else folder / values[0] if option.read is path else values[0]


def _nearest(word: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(word, list(known), 1)
    return f"Did you mean {near[0]}?" if near else ""
