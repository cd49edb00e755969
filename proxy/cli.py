"""The `toolmend` command. Each subcommand's flags, variables and help come from its options model."""

import argparse
import io
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Literal, get_args, get_origin

from pydantic import ByteSize, ValidationError
from pydantic.fields import FieldInfo

from proxy.commands.help_texts import COMMANDS, USAGE, epilog, placeholder
from proxy.config.config_file import ConfigFile, Values
from proxy.config.files import UsageError
from proxy.config.settings import Configured, EngineOptions, Options, ServeOptions, problems_of

_PURPOSE = "Makes open models' tool calls arrive right."
_FIRST = ("upstream", "config", "files", "requests")
_POSITIONAL = {"file": "?", "files": "+", "requests": "*"}


def _module(command: str) -> ModuleType:
    """Imports a command only when it is used, since the server's libraries take most of a second to load."""
    return import_module(f"proxy.commands.{command}")


def options_of(command: str) -> type[Options]:
    model: type[Options] = getattr(_module(command), f"{command.title()}Options")
    return model


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable(name: str) -> str:
    return f"TOOLMEND_{name.upper()}"


def named_fields(model: type[Options]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items() if not field.exclude}


def shown_default(field: FieldInfo) -> str:
    if field.is_required() or field.default in (None, []) or field.default is False:
        return ""
    return f"{field.default >> 20}MiB" if isinstance(field.default, ByteSize) else str(field.default)


def _add_option(parser: argparse.ArgumentParser, name: str, field: FieldInfo) -> None:
    default = shown_default(field)
    text = f"{field.description} Default: {default}." if default else field.description
    if name in _POSITIONAL:
        parser.add_argument(name, nargs=_POSITIONAL[name], metavar=placeholder(name), help=text)
    elif field.annotation in (bool, bool | None):
        parser.add_argument(flag(name), action=argparse.BooleanOptionalAction, help=text)
    elif get_origin(field.annotation) is Literal:
        parser.add_argument(flag(name), choices=get_args(field.annotation), help=text)
    else:
        action = "append" if get_origin(field.annotation) is list or name == "upstream" else "store"
        parser.add_argument(flag(name), action=action, metavar=placeholder(name), help=text)


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    style: Values = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = argparse.ArgumentParser("toolmend", description=_PURPOSE, epilog=epilog(""), **style)
    parser.add_argument("--version", action="version", version=f"toolmend {version('toolmend')}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands", metavar="COMMAND")
    for command, purpose in COMMANDS.items():
        texts: Values = {"help": purpose, "description": purpose, "epilog": epilog(command)}
        own = commands.add_parser(
            command,
            usage=f"toolmend {command} {USAGE[command]}",
            allow_abbrev=False,
            prog=f"toolmend {command}",
            **texts,
            **style,
        )
        fields = named_fields(options_of(command)) if command in arguments[:1] else {}
        for name, field in sorted(fields.items(), key=lambda item: item[0] not in _FIRST):
            _add_option(own, name, field)
    return parser


def _flags(arguments: Sequence[str]) -> Values:
    parser = _parser(arguments)
    if not arguments:
        parser.exit(2, parser.format_help())
    given = {name: value for name, value in vars(parser.parse_args(arguments)).items() if value is not None}
    if "upstream" in given:
        *earlier, given["upstream"] = given["upstream"]
        if earlier:
            print("toolmend: only the last --upstream is used. For several engines, use --config.", file=sys.stderr)
    return given


def _variables(names: Iterable[str], environment: Mapping[str, str]) -> Values:
    variables = {name: value for name in names if (value := environment.get(variable(name)))}
    if variables.get("port", "").startswith("tcp://"):
        print("toolmend: TOOLMEND_PORT is a Kubernetes service link, and is ignored.", file=sys.stderr)
        del variables["port"]
    return variables


def read_options(arguments: Sequence[str], environment: Mapping[str, str]) -> tuple[str, Options]:
    flags = _flags(arguments)
    command = flags.pop("command")
    model = options_of(command)
    names = named_fields(model).keys()
    variables = _variables(names - _POSITIONAL.keys() - flags.keys(), environment)
    given = variables | flags
    file = ConfigFile(Path(given["config"]), environment) if "config" in given else None
    values = (file.top if file else {}) | given

    def source(name: str) -> str:
        return file.place(name) if file and name not in given else variable(name) if name in variables else flag(name)

    try:
        options = model.model_validate({name: value for name, value in values.items() if name in names})
        if file:
            ServeOptions.model_validate({name: values[name] for name in file.top} | {"inspect": False})
    except ValidationError as error:
        lines = (f"{source(name)}: {problem}" if name else problem for name, problem in problems_of(error))
        raise UsageError("\n".join(lines)) from None
    if file:
        options = options.model_copy(update={"models": file.models(values)})
    has_models = isinstance(options, Configured) and options.models
    if isinstance(options, EngineOptions) and not options.upstream and not has_models:
        instead = ", unless --config has a table [models.NAME]" if isinstance(options, Configured) else ""
        raise UsageError(f"--upstream (or {variable('upstream')}) is required{instead}")
    return command, options


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # JSON must not depend on the locale
    try:
        command, options = read_options(sys.argv[1:] if arguments is None else arguments, os.environ)
        return int(_module(command).run(options))
    except UsageError as error:
        print(f"toolmend: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush fails too
        return 141
