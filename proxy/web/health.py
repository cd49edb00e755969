"""Whether the engines answer, for `/readyz` and for the log at start. Nothing here makes one generate."""

import asyncio

from proxy.engines.detect import check_health
from proxy.errors import ProxyError
from proxy.observe.log import logger
from proxy.web.models import Model, Models

_READY_WITHIN = 2.0
_FIRST_ANSWER_WITHIN = 10.0
_LISTED_MODELS = 20


async def _trouble(model: Model, seconds: float) -> str | None:
    try:
        await asyncio.wait_for(check_health(model.backend.upstream.link()), seconds)
    except ProxyError as error:
        return error.message
    except TimeoutError:
        return f"The engine did not answer within {seconds:g} s."
    return None


def _by_engine(models: Models) -> list[list[Model]]:
    groups: dict[tuple[str | None, str | None], list[Model]] = {}
    for model in models.all:
        groups.setdefault((model.options.upstream, model.options.upstream_api_key), []).append(model)
    return list(groups.values())


async def why_not_ready(models: Models) -> str | None:
    """Returns why the proxy is not ready, or None if it is. One engine that answers is enough."""
    checks = [asyncio.create_task(_trouble(group[0], _READY_WITHIN)) for group in _by_engine(models)]
    troubles = []
    try:
        for check in asyncio.as_completed(checks):
            if (trouble := await check) is None:
                return None
            troubles.append(trouble)
    finally:
        for task in checks:
            task.cancel()
    return troubles[0] if len(troubles) == 1 else f"None of the {len(troubles)} engines answers. {troubles[0]}"


async def log_engines(models: Models) -> None:
    await asyncio.gather(*map(_log_engine, _by_engine(models)))


async def _log_engine(group: list[Model]) -> None:
    model = group[0]
    fields: dict[str, object] = {"upstream": model.options.upstream}
    if names := [one.name for one in group if one.name]:
        fields["serves"] = names
    if trouble := await _trouble(model, _FIRST_ANSWER_WITHIN):
        logger.warning("the engine does not answer", extra={"fields": fields | {"why": trouble}})
        return
    try:
        engine = await asyncio.wait_for(model.backend.detect(), _FIRST_ANSWER_WITHIN)
    except (ProxyError, TimeoutError):
        logger.info("the engine answers, but not what it is. It may need a client's key", extra={"fields": fields})
        return
    fields |= {"engine": engine.name, "models": [str(entry.get("id")) for entry in engine.models[:_LISTED_MODELS]]}
    wanted = filter(None, (one.options.upstream_model for one in group))
    if unlisted := [name for name in wanted if engine.lacks(name)]:
        logger.warning("the engine answers, but lacks a model", extra={"fields": fields | {"lacks": unlisted}})
    else:
        logger.info("the engine answers", extra={"fields": fields})
