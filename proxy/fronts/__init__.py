"""The APIs that clients speak. Each turns its request into Chat Completions, and a turn's events into its response."""

from proxy.fronts.base import Front
from proxy.fronts.chat import Chat
from proxy.fronts.messages import Messages
from proxy.fronts.ollama import OllamaChat
from proxy.fronts.responses import Responses

__all__ = ["FRONTS", "Chat", "Front", "Messages", "OllamaChat", "Responses", "front_for"]

FRONTS: dict[str, type[Front]] = {front.api: front for front in (Chat, Responses, Messages, OllamaChat)}


def front_for(path: str, headers: dict[bytes, bytes]) -> type[Front]:
    """Returns the API in whose shape a request that is no turn is answered."""
    return next((front for front in FRONTS.values() if front.is_spoken_in(path, headers)), Chat)
