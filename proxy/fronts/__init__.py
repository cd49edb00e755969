"""The APIs that clients speak. Each turns its request into Chat Completions, and a turn's events into its response."""

from proxy.fronts.base import Front
from proxy.fronts.chat import Chat
from proxy.fronts.messages import Messages
from proxy.fronts.responses import Responses

__all__ = ["FRONTS", "Chat", "Front", "Messages", "Responses"]

FRONTS: dict[str, type[Front]] = {"chat": Chat, "responses": Responses, "messages": Messages}
