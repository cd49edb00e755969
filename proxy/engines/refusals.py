"""What one turn tries when the engine refuses its request.

Nothing that is learnt from a refusal is remembered. A history therefore gives the same prompt on every replica, and
one client's mistake changes nothing for another.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from proxy.engines.probes import is_missing
from proxy.errors import BadRequestError, ProxyError, without_echo
from proxy.prompt.efforts import effort_of, nearest_efforts
from proxy.prompt.plan import Plan
from proxy.prompt.remedies import (
    ABOUT_THE_EFFORT,
    MEDIA_STEPS,
    Remedy,
    last_resorts,
    names_an_option,
    refuses_media,
    remedies_for,
    remedies_for_history,
)
from proxy.request.chat import ChatRequest
from proxy.request.media import MediaPlace, own_kinds, plain_word, without_media
from proxy.request.shortening import without_given_back, without_oldest_turns
from proxy.trace import Note, NoteKind

_OWN_MEDIA = "ends in a user message with content of type {kind}, which the model {verb} take. Send it as text."
_ABOUT_LENGTH = re.compile(r"context size|too long|max_(completion_)?tokens", re.IGNORECASE)
_ABOUT_THE_REQUEST = (400, 422, 500)
_GIVEN_UP = {
    Remedy.LOOSE_CONSTRAINT: "The engine refused a tool's schema, so only the call's name was constrained.",
    Remedy.NO_CONSTRAINT: "The engine refused to be constrained, so the call could only be checked.",
}


@dataclass(frozen=True)
class Adjustments:
    """What one turn has changed in its request so that the engine takes it. `notes` tell of each change."""

    request: ChatRequest
    """The request without what the model cannot take: some media, or the part of a history that does not fit."""
    remedies: frozenset[Remedy] = frozenset()
    efforts: tuple[str, ...] = ()
    """The reasoning efforts that were tried in the place of the request's. The last is in force."""
    notes: tuple[Note, ...] = ()

    def noting(self, kind: NoteKind, *texts: str) -> "Adjustments":
        return replace(self, notes=(*self.notes, *(Note(kind, text) for text in texts)))

    def with_each(self, remedies: list[Remedy]) -> Iterator["Adjustments"]:
        for remedy in (one for one in remedies if one not in self.remedies):
            adjusted = replace(self, remedies=self.remedies | {remedy}).noting(NoteKind.REMEDY, remedy)
            yield adjusted.noting(NoteKind.WARNING, _GIVEN_UP[remedy]) if remedy in _GIVEN_UP else adjusted

    def with_next_effort(self) -> Iterator["Adjustments"]:
        efforts = nearest_efforts(effort_of(self.request.options))
        if len(efforts) > len(self.efforts):
            tried = tuple(efforts[: len(self.efforts) + 1])
            yield replace(self, efforts=tried).noting(NoteKind.REMEDY, Remedy.COMMON_EFFORT)

    def with_less_media(self) -> Iterator["Adjustments"]:
        for adjusted in map(self._without_media, MEDIA_STEPS):
            if adjusted is not self:  # the remedies may have been needed only for the media
                yield replace(adjusted, remedies=frozenset()).noting(NoteKind.REMEDY, Remedy.NO_MEDIA)

    def with_only_media(self, kinds: frozenset[str]) -> "Adjustments":
        """Leaves out other kinds of media. It raises if the newest user message has one."""
        if untaken := [kind for kind in own_kinds(self.request.messages) if kind not in kinds]:
            raise BadRequestError("messages", _OWN_MEDIA.format(kind=plain_word(untaken[0]), verb="cannot"))
        return self._without_media(lambda kind, place: kind not in kinds)

    def _without_media(self, unwanted: Callable[[str, MediaPlace], bool]) -> "Adjustments":
        omissions: list[str] = []
        request = replace(self.request, messages=without_media(self.request.messages, unwanted, omissions))
        return replace(self, request=request).noting(NoteKind.PARTS_LEFT_OUT, *omissions) if omissions else self

    def shortened(self, cure: str = "", *, by_ollama: bool = False) -> "Adjustments | None":
        """Takes something out of a history that does not fit the context. Returns None if nothing may go."""
        request = self.request
        fields = request.ollama_fields
        if request.given_back:
            note = "With the reasoning put back the reply had too little room, so that was left out."
            return replace(self, request=without_given_back(request)).noting(NoteKind.FALLBACK, note)
        if not request.truncates:
            return None
        if fields is None or not by_ollama:
            shorter = without_oldest_turns(request, as_few_as_may_be=fields is not None)
        else:
            shorter = None if fields.get("truncate") else replace(request, ollama_fields=fields | {"truncate": True})
        note = f"The oldest turns did not fit the context, and were left out. {cure}".strip()
        return replace(self, request=shorter).noting(NoteKind.TURNS_LEFT_OUT, note) if shorter else None


def after_refusal(error: ProxyError, refused: Plan, adjusted: Adjustments) -> Iterator[Adjustments | None]:
    """Yields what to try, best first: what the engine asks for, what it may mean, and the chat route.

    None stands for new probes, since the engine may have been restarted with other flags or another model.
    """
    request = adjusted.request
    words = without_echo(error.message, refused.body)
    if not is_missing(error) or error.is_overflow or _ABOUT_LENGTH.search(words):
        return
    if error.status in _ABOUT_THE_REQUEST:
        if refuses_media(error.status, words):
            yield from adjusted.with_less_media()
        if ABOUT_THE_EFFORT.search(words):
            yield from adjusted.with_next_effort()
        yield from adjusted.with_each(remedies_for(words))
        if not names_an_option(f"{error.param} {words}", request.options):
            yield from adjusted.with_each(remedies_for_history(request.messages))
            yield None
            # A template for text alone fails on a list of parts, in words that name no media.
            if error.status < 500 and last_resorts(words):
                yield from adjusted.with_less_media()
            # The chat route renders the same template, and would fail in the same way.
            yield from adjusted.with_each(last_resorts(words))
    profile = refused.profile
    if profile.chat_route and (profile.route != profile.chat_route or refused.extends_prompt):
        # The other remedies were meant for a route that may never have been reached.
        yield from replace(adjusted, remedies=frozenset()).with_each([Remedy.CHAT_ROUTE])


def blame_own_media(error: ProxyError, request: ChatRequest) -> None:
    """Makes a refusal of the client's own media a 400. llama.cpp answers 500, which clients would retry."""
    kinds = own_kinds(request.messages)
    if not kinds or error.is_overflow or error.status not in _ABOUT_THE_REQUEST:
        return
    words = without_echo(error.message)
    if refuses_media(error.status, words) or last_resorts(words):
        cause = _OWN_MEDIA.format(kind=plain_word(kinds[0]), verb="did not")
        error.message = f"`messages` {cause} The engine says: {error.message}"
        error.status = 400
        error.param = "messages"
        error.code = "invalid_request"
        error.details.pop("type", None)
