"""Calls that cannot be read, name no declared tool, or break a `strict` schema.

The model first goes on from the last sound point, which can change only how the call is written. Failing that, it
hears what an agent would tell it, and is free to do anything. No grammar is used, and nothing urges it to call.
"""

from proxy import jsonio
from proxy.core.events import Call, FaultKind, Json, Outcome, Rejected
from proxy.core.mending.faults import broken_strict_calls, failed_calls
from proxy.core.mending.names import as_call_to
from proxy.core.mending.same_call import is_same_call
from proxy.core.mending.sound_points import SoundPoint, sound_point
from proxy.core.reply import Reply
from proxy.core.scan.cursor import Reading
from proxy.core.tools.toolset import Tool, undecorated
from proxy.profile import Profile
from proxy.prompt.ask import Ask, Hold, Until
from proxy.request.history import UNPARSED
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt
from proxy.turn.follow_ups.base import FollowUp, refused

_MOST_EXAMINED = 16
"""Finding a sound point may read the reply again, or compare a name with every tool."""
_LONGEST_NAME = 64
NOT_RUN = "Error: this call was not run, because"


def _cause_of(faulty: Outcome) -> Cause:
    names_no_tool = isinstance(faulty, Rejected) and faulty.reason is not FaultKind.UNREADABLE
    return Cause.UNKNOWN_TOOL if names_no_tool else Cause.FAULTY_CALL


class GoOnInTheCall(FollowUp):
    """Has the model finish one failed call from its last sound point, and puts the result in that call's place."""

    _point: SoundPoint

    def ask(self, profile: Profile) -> Reading[Ask | None]:
        if not self.replies.attempts or not profile.continues or self.replies.latest.ask.constraint:
            return None
        latest = self.replies.latest
        for call in failed_calls(latest.reply)[:_MOST_EXAMINED]:
            if point := (yield from sound_point(latest.reply, call)):
                self._point = point
                ask = latest.going_on_from(point.offset, point.added)._replace(until=Until.ONE_CALL)
                return ask._replace(cause=_cause_of(call), step=Step.CONTINUE, reason=f"The fault: {call.detail}.")
        return None

    def accept(self, answer: Attempt) -> Reading[bool]:
        latest = self.replies.latest
        point = self._point
        call = next(iter(answer.new_outcomes), None)
        if not isinstance(call, Call):
            return refused(answer, "It has no call that can be used either.")
        if not (yield from is_same_call(point, latest.reply, answer.reply, call)):
            return refused(answer, "Its call was refused, since it differs from the first in more than its form.")
        latest.swap_logprobs(point.call, point.offset, answer)
        latest.reply.findings.put_in_place_of(point.call, call)
        return True


class AnswerTheCalls(FollowUp):
    """Shows the model all its calls, each with a tool result that says why it was not run."""

    def ask(self, profile: Profile) -> Reading[Ask | None]:
        latest = self.replies.latest
        reply = latest.reply
        if not reply.outcomes or reply.finish != "stop":
            return None
        faulty: list[Outcome] = [*failed_calls(reply), *broken_strict_calls(reply)]
        # A call that has gone out live may have been run, and cannot be replaced.
        if not faulty or reply.findings.live_calls:
            return None
        messages = yield from self._messages(latest, faulty)
        return Ask(
            self.request,
            cause=_cause_of(faulty[0]),
            step=Step.COMPLAIN,
            reason=f"It was not run, because {_fault_of(faulty[0])}.",
            added_messages=(*latest.ask.added_messages, *messages),
            hold=Hold.EVERYTHING,
        )

    def _messages(self, attempt: Attempt, faulty: list[Outcome]) -> Reading[list[Json]]:
        reply = attempt.reply
        faults = {id(call): _fault_of(call) for call in faulty}
        if unknown := next((call for call in faulty if _cause_of(call) is Cause.UNKNOWN_TOOL), None):
            names = ", ".join(tool.name for tool in self.request.tools.callable)
            faults[id(unknown)] += f". The available tools are: {names}"
        calls: list[Json] = []
        results: list[Json] = []
        for call in (one for one in reply.outcomes if isinstance(one, Call) or id(one) in faults):
            call_id = f"fail{len(attempt.ask.added_messages) + len(calls):05}"  # nine characters, as Mistral needs
            calls.append({"id": call_id, "type": "function", "function": (yield from _as_function(reply, call))})
            why = faults.get(id(call), "another call of the same reply has failed. None of them was run")
            results.append({"role": "tool", "tool_call_id": call_id, "content": f"{NOT_RUN} {why}."})
        thought = {"reasoning": attempt.thought} if attempt.thought else {}
        return [{"role": "assistant", "content": reply.content, "tool_calls": calls} | thought, *results]


def _fault_of(call: Outcome) -> str:
    if isinstance(call, Call):
        return f"its arguments do not fit the tool's schema: {call.problem}"
    return f"it cannot be read: {call.detail}" if call.reason is FaultKind.UNREADABLE else call.detail


def _as_function(reply: Reply, call: Outcome) -> Reading[Json]:
    """Returns a call as a history holds it. Engines take only an object as its arguments."""
    if isinstance(call, Call):
        return {"name": call.name, "arguments": call.arguments}
    name = undecorated(reply.findings.candidate_of(call).name or "")[:_LONGEST_NAME] or "unknown"
    readable = None if call.reason is FaultKind.UNREADABLE else (yield from as_call_to(reply, call, Tool(name, {})))
    unparsed = {UNPARSED: reply.rules.judge.guard.restored(call.raw)}
    return {"name": name, "arguments": readable.arguments if readable else jsonio.text(unparsed)}
