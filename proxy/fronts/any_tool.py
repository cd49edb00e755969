"""A tool that comes without a request, so that only its own form tells which API it was written for."""

from proxy.core.events import Json
from proxy.fronts.chat_request import custom_as_function
from proxy.fronts.messages_tools import MessagesTools
from proxy.fronts.responses_tools import ResponsesTools
from proxy.fronts.tools import LeftOut, function_tool
from proxy.request.fields import Fields


def as_functions(tool: Fields, left_out: LeftOut) -> list[Json]:
    """Returns a tool of any API, or of MCP, in chat's form.

    A namespace gives several functions. A hosted tool gives none, and is noted in `left_out`.
    """
    if "function" in tool.data:
        return [tool.data]
    if "custom" in tool.data:
        return [custom_as_function(tool)]
    mcp_schema = tool.get("inputSchema", dict)
    if mcp_schema is not None or not tool.data.keys() & {"type", "input_schema"}:
        schema = mcp_schema or tool.get("parameters", dict)
        return [function_tool(tool.need("name", str), tool.get("description", str), schema, tool.get("strict", bool))]
    declared = MessagesTools(left_out) if "input_schema" in tool.data else ResponsesTools(left_out)
    declared.declare(tool)
    return declared.functions
