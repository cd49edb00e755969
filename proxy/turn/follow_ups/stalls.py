"""Letting a model go on that has ended its turn before it did anything. The model decides whether a call follows."""

import re

from proxy.core.mending.stalls import end_of_announcement, is_silent
from proxy.core.scan.cursor import Reading
from proxy.profile import Profile
from proxy.prompt.ask import Ask, Until
from proxy.prompt.prefill import Opening
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt
from proxy.turn.follow_ups.base import FollowUp, refused, with_complaint

_WORD = re.compile(r"\w+")
_WAS_SILENT = "It had written neither an answer nor a call."
_COMPLAINT = "Your reply was empty. Go on: call a tool if you need one, or answer in words."


class GoOnAfterNothing(FollowUp):
    """Adds a line break, without which the prompt would be the one that has just brought nothing."""

    def plain_ask(self, profile: Profile) -> Ask | None:
        latest = self.replies.latest
        has_gone_on = latest.ask.cause is Cause.STALL or latest.ask.opening is not None
        if has_gone_on or not self.request.declarations or not is_silent(latest.reply) or latest.thought:
            return None
        return latest.ask._replace(cause=Cause.STALL, step=Step.CONTINUE, reason=_WAS_SILENT, opening=Opening("\n"))


class SayItWasEmpty(FollowUp):
    def plain_ask(self, profile: Profile) -> Ask | None:
        latest = self.replies.latest
        if not self.request.declarations or not is_silent(latest.reply):
            return None
        ask = Ask(self.request, cause=Cause.STALL, step=Step.COMPLAIN, reason=_WAS_SILENT, hold=latest.ask.hold)
        return ask._replace(added_messages=with_complaint(latest, latest.thought, _COMPLAINT))


class GoOnAfterAnAnnouncement(FollowUp):
    """Lets the model go on from its own next step, or a call's opener. Even a line break would push it to call."""

    def plain_ask(self, profile: Profile) -> Ask | None:
        latest = self.replies.latest
        if (end := end_of_announcement(latest.reply)) is None:
            return None
        reason = "It had announced a step, and made no call."
        return latest.going_on_from(end)._replace(
            cause=Cause.STALL, step=Step.CONTINUE, reason=reason, until=Until.WORDS
        )

    def accept(self, answer: Attempt) -> Reading[bool]:
        """Takes the answer only if a call comes before any more words, which could say not to run it."""
        reply = answer.reply
        if not (outcomes := answer.new_outcomes):
            return refused(answer, "It has no call either.")
        new_content = reply.content.strip().removeprefix(self.replies.latest.reply.content.strip())
        words = (word for word in _WORD.findall(new_content) if word not in reply.rules.vocabulary.marker_words)
        before_the_call = reply.raw[len(reply.our_start) : reply.findings.candidate_of(outcomes[0]).start]
        if next(words, None) in _WORD.findall(before_the_call):
            return refused(answer, "Its call was refused, since the words before it could say not to run it.")
        return (yield from super().accept(answer))
