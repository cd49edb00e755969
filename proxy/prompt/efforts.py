"""Reasoning efforts. Templates and engines each take only some, so the nearest one is used."""

from proxy.core.events import Json

_SCALE = ("minimal", "low", "medium", "high", "xhigh", "max")
_KEY = "reasoning_effort"


def effort_of(options: Json) -> str | None:
    effort = (options.get("chat_template_kwargs") or {}).get(_KEY) or options.get(_KEY)
    return effort if isinstance(effort, str) else None


def nearest_efforts(effort: str | None) -> list[str]:
    """Returns what may stand in for an effort, the best first. The last is empty, and leaves it to the template."""
    if effort not in _SCALE:
        return [""] if effort == "none" else []
    place = _SCALE.index(effort)
    others = sorted(range(len(_SCALE)), key=lambda at: (abs(at - place), -at))[1:]
    return [*(_SCALE[at] for at in others), ""]


def with_effort(options: Json, effort: str) -> Json:
    """Returns the options with another effort, or with none. Thinking that was switched off stays off."""

    def changed(fields: Json) -> Json:
        rest = {key: value for key, value in fields.items() if key != _KEY}
        return rest | {_KEY: effort} if effort and _KEY in fields else rest

    switch = {"enable_thinking": False} if effort_of(options) == "none" else {}
    of_template = switch | changed(options.get("chat_template_kwargs") or {})
    rest = {key: value for key, value in changed(options).items() if key != "chat_template_kwargs"}
    return rest | {"chat_template_kwargs": of_template} if of_template else rest
