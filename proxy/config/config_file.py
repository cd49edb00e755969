"""The file of `--config`: options at its top level, and a table for each model. docs/models.md describes it."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from proxy.config.files import UsageError, read_toml
from proxy.config.settings import ModelOptions, ModelTable, ServeOptions, problems_of

Values = dict[str, Any]

_KEY = "upstream_api_key"
_KEY_VARIABLE = "upstream_api_key_env"
_TOP_KEYS = ServeOptions.model_fields.keys() - {"config", "models"} | {_KEY_VARIABLE}
_TABLE_KEYS = ModelTable.model_fields.keys() | {_KEY_VARIABLE}
_PATHS = ("dialect_file", "upstream_ca", "record")
_EXAMPLE = '[models.NAME], with quotes if the name has a dot or a slash: [models."qwen2.5"]'


class ConfigFile:
    """A configuration file. Its keys are checked when it is read, and its values once flags and variables are known."""

    def __init__(self, path: Path, environment: Mapping[str, str]) -> None:
        self._path = path
        self._environment = environment
        document = read_toml(path)
        tables = document.pop("models", {})
        if not isinstance(tables, dict):
            raise self._wrong("models", f"must be tables. Start each with {_EXAMPLE}")
        self.top = self._values(document, "", _TOP_KEYS)
        self._tables = {name: self._table(name, table) for name, table in tables.items()}

    def place(self, key: str) -> str:
        return f"{self._path}: `{key}`"

    def _wrong(self, key: str, problem: str) -> UsageError:
        return UsageError(f"{self.place(key)} {problem}")

    def _table(self, name: str, table: object) -> Values:
        if not isinstance(table, dict) or not name.strip():
            raise self._wrong(f"models.{name}", f"must be a table with a name. Start it with {_EXAMPLE}")
        return self._values(table, f"models.{name}.", _TABLE_KEYS)

    def _values(self, table: Values, prefix: str, known: Collection[str]) -> Values:
        values: Values = {}
        for spelling, value in table.items():
            key = spelling.replace("-", "_")
            if key not in known:
                raise self._wrong(prefix + spelling, _why_unknown(key, value, known))
            if key in values:
                raise self._wrong(prefix + spelling, "is set twice")
            is_path = key in _PATHS and isinstance(value, str)
            values[key] = self._path.parent / value if is_path else value
        if _KEY_VARIABLE in values:
            if _KEY in values:
                raise self._wrong(prefix + _KEY_VARIABLE, f"cannot stand beside `{_KEY}`")
            # The value is not repeated, since it may be the key itself.
            values[_KEY] = self._environment.get(str(values.pop(_KEY_VARIABLE)))
            if not values[_KEY]:
                raise self._wrong(prefix + _KEY_VARIABLE, "names a variable that is not set")
        return values

    def models(self, defaults: Values) -> dict[str, ModelTable]:
        """Returns the table of each model.

        `defaults` are the flags, the variables and the top level, each laid over the next.
        """
        inherited = {key: value for key, value in defaults.items() if key in ModelOptions.model_fields}
        models = {name: self._model(name, inherited) for name in self._tables}
        owners = {name: name for name in models}
        for name, model in models.items():
            for alias in model.aliases:
                if owners.setdefault(alias, name) != name:
                    raise self._wrong(f"models.{name}.aliases", f"has {alias!r}, which leads to {owners[alias]!r} too")
        return models

    def _model(self, name: str, inherited: Values) -> ModelTable:
        table = self._tables[name]
        try:
            model = ModelTable.model_validate(inherited | {"upstream_model": name} | table)
            model.policy()
        except ValidationError as error:
            lines = (f"{self.place(f'models.{name}.{key}')}: {problem}" for key, problem in problems_of(error))
            raise UsageError("\n".join(lines)) from None
        except UsageError as error:
            raise UsageError(f"{self.place(f'models.{name}')}: {str(error).removeprefix('--')}") from None
        if model.upstream is None:
            raise self._wrong(f"models.{name}.upstream", "is required")
        # A key that was given beside `--upstream` is that engine's, and no other may see it.
        keys_owner = ModelOptions.model_validate({"upstream": inherited.get("upstream")}).upstream
        is_foreign = _KEY not in table and keys_owner not in (None, model.upstream)
        return model.model_copy(update={_KEY: None}) if is_foreign else model


def _why_unknown(key: str, value: object, known: Collection[str]) -> str:
    if isinstance(value, dict):
        return f"is not a table that toolmend knows. A model starts with {_EXAMPLE}"
    if key in _TOP_KEYS:
        return "holds for the whole server. Move it above the first table"
    if key in _TABLE_KEYS:
        return "belongs in a model's table"
    close = get_close_matches(key.lower(), known, 1)
    return "is not an option." + (f" Did you mean `{close[0]}`?" if close else "")
