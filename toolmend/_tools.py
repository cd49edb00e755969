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
    declarations = list(map(_plain, tools or ()))
    try:
        return _prepared(jsonio.dumps(declarations))
    except ToolError:
        raise
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise _not_json(declarations) from None


def _plain(tool: Any) -> object:
    """Returns the data of a tool that is a pydantic model, as those of MCP's SDK are."""
    is_model = hasattr(tool, "model_dump") and not isinstance(tool, type)
    return tool.model_dump(mode="json", by_alias=True, exclude_none=True) if is_model else tool


def _not_json(declarations: list[object]) -> ToolError:
    for at, declaration in enumerate(declarations):
        try:
            jsonio.loads(json.dumps([declaration]).encode())
        except (TypeError, ValueError, RecursionError) as error:
            return _error(at, declaration, str(error))
    return ToolError("`tools` cannot be written as JSON.")


@cached_by_text
def _prepared(text: bytes) -> PreparedTools:
    left_out = LeftOut()
    tools: list[Tool] = []
    for at, declaration in enumerate(jsonio.loads(text)):
        try:
            tools += _read(Fields(declaration, key="tools", at=at), left_out)
        except (BadRequestError, UncheckableError) as error:
            raise _error(at, declaration, str(error)) from None
    return PreparedTools(Judge(Toolset(tools)), tuple(dict.fromkeys(left_out.notices)))


def _read(declaration: Fields, left_out: LeftOut) -> list[Tool]:
    tools = [read_tool(Fields(function, key=declaration.path)) for function in as_functions(declaration, left_out)]
    for tool in tools:
        if tool.strict:
            flaws_in(tool.schema.text)  # it raises if no call could be checked, which a strict tool cannot allow
    return tools


def _error(at: int, declaration: object, cause: str) -> ToolError:
    inner = declaration.get("function", declaration.get("custom", declaration)) if isinstance(declaration, dict) else {}
    name = inner.get("name") if isinstance(inner, dict) else None
    named = f" ({name[:100]!r})" if isinstance(name, str) else ""
    return ToolError(f"Tool {at}{named} cannot be used: {cause}.")
