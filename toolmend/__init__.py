"""Reads the tool calls in an open model's raw text, as the toolmend proxy does. docs/library.md is the manual.

message = toolmend.parse(text, tools)
message.content, message.calls, message.faults
"""

from toolmend._parser import Parser, parse
from toolmend._tools import ToolError
from toolmend._types import Call, Event, Fault, Message, Reasoning, Text

__all__ = ["Call", "Event", "Fault", "Message", "Parser", "Reasoning", "Text", "ToolError", "parse"]
