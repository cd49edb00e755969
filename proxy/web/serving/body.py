"""A request's body, JSON or a form, and the model that it names."""

import re
from functools import partial
from typing import Any

from proxy import jsonio
from proxy.errors import BadRequestError
from proxy.request.fields import Fields
from proxy.web.http.bodies import Bodies, in_thread_if_large
from proxy.web.http.client import Client
from proxy.web.serving.renaming import Renaming

_FORM_FIELD = re.compile(rb'; name="model"\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([^\r\n]{0,1000})\r\n')


class Body:
    """The bytes as they came. Reading raises nothing, since a body that we cannot read may be one for the engine."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.model: str | None = None
        self.json: Any = None
        self._problem = "it is a form"
        self._form_field: re.Match[bytes] | None = None

    @classmethod
    async def of(cls, client: Client, bodies: Bodies, *, to_parse: bool = True, may_be_form: bool = False) -> "Body":
        is_form = may_be_form and client.headers.get(b"content-type", b"").startswith(b"multipart/")
        body = cls(await bodies.read(client, to_parse=to_parse and not is_form))
        if to_parse and is_form:
            await in_thread_if_large(len(body.data), body._read_form)
        elif to_parse:
            await body._read_json(client, bodies)
        return body

    def _read_form(self) -> None:
        self._form_field = _FORM_FIELD.search(self.data)
        self.model = self._form_field[1].decode(errors="replace") if self._form_field else None

    async def _read_json(self, client: Client, bodies: Bodies) -> None:
        try:
            self.json = await bodies.parse(client, self.data)
        except ValueError as error:
            self._problem = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error).partition(";")[0]
            return
        self._problem = ""
        if isinstance(self.json, dict) and isinstance(self.json.get("model"), str):
            self.model = self.json["model"]

    def has(self, field: str) -> bool:
        return isinstance(self.json, dict) and bool(self.json.get(field))

    def _check(self) -> None:
        if self._problem:
            raise BadRequestError(None, f"The body cannot be read as JSON: {self._problem}.")

    def take_json(self) -> object:
        """Returns the parsed body, and keeps no copy, since a turn may last for minutes."""
        self._check()
        document = self.json
        self.json = None
        self.data = b""
        return document

    async def ask_for(self, model: str) -> None:
        """Changes the request as if the client had named this model in it."""
        self.data = await self.naming(model)
        self.json["model"] = self.model = model

    async def naming(self, model: str) -> bytes:
        """Returns the bytes with this model in them, and no other. It raises if the body cannot be read."""
        if field := self._form_field:
            return self.data[: field.start(1)] + model.encode() + self.data[field.end(1) :]
        self._check()
        return await in_thread_if_large(len(self.data), partial(self._json_naming, model))

    def _json_naming(self, model: str) -> bytes:
        """Changes only the name's own bytes, unless some engine could still read another name from the result."""
        data = self.data if model == self.model else Renaming(model).whole(self.data)
        document = Fields(jsonio.loads(data))
        spellings = [key for key in document.data if key.lower() == "model"]  # Go takes a key in any letter case
        if spellings == ["model"] and document.data["model"] == model:
            return data
        return jsonio.dumps(document.without(*spellings) | {"model": model})
