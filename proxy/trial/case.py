"""One request of a trial, and the answer that is expected of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jsonschema_rs
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from proxy import jsonio
from proxy.core.events import Call, Json
from proxy.core.tools.schema import Schema
from proxy.core.tools.validation import problem_with
from proxy.fronts import FRONTS
from proxy.fronts.chat_request import ChatTranslation
from proxy.request.chat import ChatRequest
from proxy.request.fields import Fields


class ExpectedCall(BaseModel):
    """A call with exactly these `arguments`, or with any that fit `schema`, or with any at all.

    {"name": "get_weather", "arguments": {"city": "Oslo"}}
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    arguments: Json | None = None
    fits: Json | None = Field(None, alias="schema")

    @model_validator(mode="before")
    @classmethod
    def _from_tool_call(cls, call: Any) -> Any:
        """Returns an expected call from one that was pasted as a response has it."""
        return call.get("function", call) if isinstance(call, dict) else call

    @field_validator("arguments", mode="before")
    @classmethod
    def _from_text(cls, arguments: Any) -> Any:
        return jsonio.loads(arguments.encode()) if isinstance(arguments, str) else arguments

    @field_validator("fits")
    @classmethod
    def _is_schema(cls, schema: Json | None) -> Json | None:
        """Returns the schema, and raises if it cannot be checked, since every answer would then be right."""
        try:
            jsonschema_rs.validator_for(schema or {}, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"is not a JSON Schema: {str(error).splitlines()[0]}") from None
        return schema

    def accepts(self, call: Call) -> bool:
        exact = {} if self.arguments is None else {"const": self.arguments}
        problems = (problem_with(call.arguments, Schema(schema)) for schema in (exact, self.fits or {}))
        return call.name == self.name and not any(problems)


@dataclass(frozen=True)
class Case:
    """One request to compare. `expected` is None where the right answer is not known, and empty where it is no call."""

    name: str
    body: Json
    expected: tuple[ExpectedCall, ...] | None = None
    api: str = "chat"

    @cached_property
    def request(self) -> ChatRequest:
        """Returns the request. It raises ProxyError if the body is not a sound request."""
        return FRONTS[self.api]().parse(self.body)

    @property
    def chat_body(self) -> Json:
        """Returns the request's body for Chat Completions, the one API that every engine has."""
        if self.api == "chat":
            return ChatTranslation(Fields(self.body)).body
        request = self.request
        tools = {"tools": request.declarations, "tool_choice": request.choice, "parallel_tool_calls": request.parallel}
        given = {key: value for key, value in tools.items() if value is not None and request.declarations}
        return request.options | {"messages": request.messages, "stream": request.stream} | given

    def as_chat(self, **fields: object) -> Self:
        """Returns the case as a chat request for one choice, with these fields."""
        body = {key: value for key, value in self.chat_body.items() if key != "n"}
        return replace(self, body=body | fields, api="chat")

    def is_answered_by(self, calls: Sequence[Call]) -> bool:
        """Returns whether calls and expected calls pair up, in any order.

        One call may suit several, so pairs are revised.
        """
        expected = self.expected or ()
        if len(calls) != len(expected):
            return False
        suits = [[at for at, call in enumerate(calls) if one.accepts(call)] for one in expected]
        partner: dict[int, int] = {}

        def pair(one: int, tried: set[int]) -> bool:
            for at in sorted(suits[one], key=partner.__contains__):
                if at not in tried:
                    tried.add(at)
                    if at not in partner or pair(partner[at], tried):
                        partner[at] = one
                        return True
            return False

        return all(pair(one, set()) for one in range(len(expected)))
