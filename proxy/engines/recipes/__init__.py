"""One recipe for each engine: how it is told from others, how it is asked, and how its events are decoded."""

from proxy.engines.recipes.base import Engine
from proxy.engines.recipes.djl import Djl
from proxy.engines.recipes.llamacpp import LlamaCpp
from proxy.engines.recipes.lmdeploy import LmDeploy
from proxy.engines.recipes.ollama import Ollama
from proxy.engines.recipes.sglang import Sglang
from proxy.engines.recipes.vllm import Vllm
from proxy.upstream.stream import Stream

ENGINES = {engine.name: engine for engine in (Vllm, LlamaCpp, LmDeploy, Sglang, Ollama, Djl, Engine)}
"""Detection tries them in this order, so those that need a request of their own come late."""


def stream_for(path: str) -> type[Stream]:
    """Returns the class that decodes the events of an engine's route."""
    return next((engine.own_streams[path] for engine in ENGINES.values() if path in engine.own_streams), Stream)
