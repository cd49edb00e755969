"""From a caller's list of tools to what the core needs. The work for one list is done once."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from proxy import jsonio
from proxy.core.judge import Judge
from proxy.core.tools.toolset import Tool, Toolset
from proxy.core.tools.validation import UncheckableError, cached_by_text, flaws_in
from proxy.errors import BadRequestError
from proxy.fronts.any_tool import as_functions
from proxy.fronts.tools import LeftOut
from proxy.request.chat import read_tool
from proxy.request.fields import Fields


class ToolError(ValueError):
    """A tool's declaration cannot be used. The message gives the tool's place in the list, its name, and the cause."""


@dataclass(frozen=True)
class PreparedTools:
    """A judge that knows the tools, and a note for each tool that was left out."""

    judge: Judge
    notes: tuple[str, ...]


def prepared(tools: Iterable[object] | None) -> PreparedTools:
    """Returns the tools ready for reading. They are known by their content, so a caller may change its list."""
    if isinstance(tools, str | bytes | Mapping):
        raise ToolError(f"`tools` must be a list of tools, not a {type(tools).__name__}.")
    declarations = list(tools or ())
    try:
        text = _as_json(declarations)
    except (TypeError, ValueError, RecursionError):
        raise _not_json(declarations) from None
    return _prepared(text)


def _as_json(value: object) -> str:
    return json.dumps(value, default=_plain)


def _plain(value: Any) -> object:
    """Returns the data of a mapping or a pydantic model, in which SDKs such as MCP's hand out their tools."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    raise TypeError(f"it holds a {type(value).__name__}, which JSON does not have")


def _not_json(declarations: list[object]) -> ToolError:
    for at, declaration in enumerate(declarations):
        try:
            _as_json([declaration])
        except (TypeError, ValueError, RecursionError) as error:
            return _error(at, declaration, str(error))
    return ToolError("`tools` cannot be written as JSON.")


@cached_by_text
def _prepared(text: str) -> PreparedTools:
    left_out = LeftOut()
    tools: list[Tool] = []
    for at, declaration in enumerate(json.loads(text)):
        try:
            tools += _read(Fields(declaration, f"tools[{at}]"), left_out)
        except (BadRequestError, UncheckableError, ValueError) as error:
            raise _error(at, declaration, str(error)) from None
    return PreparedTools(Judge(Toolset(tools)), tuple(dict.fromkeys(left_out.notices)))


def _read(declaration: Fields, left_out: LeftOut) -> list[Tool]:
    jsonio.check_nesting(declaration.data)
    tools = [read_tool(Fields(function, declaration.path)) for function in as_functions(declaration, left_out)]
    for tool in tools:
        if tool.strict:
            flaws_in(tool.schema_text)  # it raises if no call could be checked, which a strict tool cannot allow
    return tools


def _error(at: int, declaration: object, cause: str) -> ToolError:
    inner = declaration.get("function", declaration.get("custom", declaration)) if isinstance(declaration, dict) else {}
    name = inner.get("name") if isinstance(inner, dict) else None
    named = f" ({name[:100]!r})" if isinstance(name, str) else ""
    return ToolError(f"Tool {at}{named} cannot be used: {cause}.")
