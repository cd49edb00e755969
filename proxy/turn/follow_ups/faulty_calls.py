"""Mending the calls that are unreadable, break their schema or have a misspelt name, one call at a time.

The model first goes on from the last sound point of its own reply. If it repeats its fault, or the engine cannot
continue a prompt, it is told the reason. Either way, its later call is taken whole or refused.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from proxy.core.events import Call, Json, Outcome, Reason, rejection
from proxy.core.mending.arguments import dumps, is_repeat, loads
from proxy.core.mending.faults import Fault, schema_fault, with_older_faults
from proxy.core.mending.names import misspelt_fault
from proxy.core.mending.same_call import is_same_call
from proxy.core.mending.shortfalls import shortfalls
from proxy.core.mending.unreadable import unreadable_fault
from proxy.core.tools.toolset import Tool
from proxy.profile import Profile
from proxy.prompt.constraint import MAX_CALLS, Constraint, narrowed
from proxy.prompt.own_words import call_opening
from proxy.prompt.plan import Ask
from proxy.trace import Cause, Step, Trace
from proxy.turn.attempt import Attempt
from proxy.turn.attempts import new_outcomes
from proxy.turn.ladder import Ladder

_LONG_CALL = 2000
"""A small model damages a longer text if it must escape it as JSON."""
_LONGEST_PINNED = 200
_MAX_COMPARED = 4 * MAX_CALLS


class CallMender:
    """Mends the faulty calls of one attempt's reply, in their places."""

    def __init__(self, first: Attempt, ladder: Ladder, trace: Trace) -> None:
        self._first = first
        self._reply = first.reply
        self._ladder = ladder
        self._checker = ladder.checker
        self._trace = trace
        self._may_continue = ladder.reask > 0 and first.ask.constraint is None
        """False once the model has repeated a fault from its own prefix. It would do so in its other calls too."""

    async def run(self) -> None:
        # We began that call in place of a schema, so the schema is owed even if nothing is asked again.
        is_wanted = self._ladder.reask or self._first.ask.step is Step.BEGIN
        if not is_wanted or self._reply.finish != "stop":
            return
        tried = set(map(id, self._reply.findings.live_calls))
        for _ in range(2 * MAX_CALLS):
            faulty = (one.outcome for one in shortfalls(self._reply) if one.kind != "in_doubt")
            call = next((call for call in faulty if call and id(call) not in tried), None)
            if call is None or not self._ladder.has_room:
                return
            tried.add(id(call))
            if fault := await self._fault_of(call):
                steps = self._steps(fault, await self._ladder.profile())
                if await self._ladder.climb(steps, partial(self._use, fault)):
                    self._ladder.refund()

    async def _fault_of(self, call: Outcome) -> Fault | None:
        if isinstance(call, Call):
            schema = self._reply.rules.judge.tools.by_name[call.name].schema
            return schema_fault(self._reply, call, await self._checker.violations(call.arguments, schema))
        read_fault = unreadable_fault if call.reason is Reason.UNREADABLE else misspelt_fault
        fault = await self._checker.run(read_fault(self._reply, call))
        if fault is None or fault.tool is None or not fault.arguments:
            return fault
        return with_older_faults(fault, await self._checker.violations(dumps(fault.arguments), fault.tool.schema))

    def _steps(self, fault: Fault, profile: Profile) -> Iterator[Ask]:
        first = self._first
        cause = Cause.UNKNOWN_TOOL if fault.is_misspelt else Cause.FAULTY_CALL
        ask = replace(first.ask, cause=cause, reason=fault.reason, reasoning=first.finished_reasoning, constraint=None)
        if profile.constrains:
            # A value that was sampled by bad luck is best replaced by the likeliest one.
            ask = replace(ask, options=ask.options | {"temperature": 0})
        sound_text = first.opening(fault.cut.offset, fault.cut.added) if fault.cut else None
        if sound_text and self._may_continue:
            yield replace(ask, step=Step.CONTINUE, opening=sound_text)
            self._may_continue = False
        if fault.is_misspelt:  # from here on it is a tool that does not exist
            return
        which = "your last call" if len(self._reply.outcomes) > 1 else "that call"
        complaint = first.complaint(f"{fault.reason} Write {which} again, corrected.", fault.call)
        told = replace(ask, step=Step.COMPLAIN, complaints=(*ask.complaints, complaint), opening=None)
        tool = fault.tool
        if tool is None:
            yield replace(told, reasoning=None, options=first.ask.options)
            return
        told = replace(told, expected=(tool,))
        constraint = Constraint((narrowed(tool, _written_keys(fault), _pinned(fault)),))
        constrained = replace(told, step=Step.CONSTRAIN, reasoning="", constraint=constraint)
        if self._is_best_constrained(fault, tool):
            yield constrained
            return
        if sound_text and profile.continues and first.ask.constraint is None:
            yield replace(told, opening=sound_text)
        elif profile.call_start:
            yield replace(told, reasoning="", opening=call_opening(profile.call_start, told.expected))
        else:
            yield replace(told, reasoning=None, options=first.ask.options)
        if tool.strict and profile.constrains:
            yield constrained

    def _is_best_constrained(self, fault: Fault, tool: Tool) -> bool:
        is_promised = self._ladder.request.forced or tool.strict
        return not fault.in_string and (is_promised or len(fault.call.raw) < _LONG_CALL)

    async def _use(self, fault: Fault, second: Attempt) -> Call | None:
        """Puts the second attempt's call in the place of the faulty one, if exactly one of its calls is that call."""
        outcomes = new_outcomes(second.reply)
        goes_on_in_the_call = bool(second.reply.our_start) and fault.cut is not None
        later = outcomes[: 1 if goes_on_in_the_call else _MAX_COMPARED]
        same = [call for call in later if isinstance(call, Call) and self._may_take_its_place(fault, call, second)]
        if not same or not all(is_repeat(call, same[:1]) for call in same):
            return None
        mended = same[0]
        if isinstance(fault.call, Call):
            self._trace.rejections.append(rejection(fault.call, Reason.SCHEMA, fault.call.problem or ""))
        kept_until = fault.cut.offset if fault.cut and second.reply.our_start else None
        self._first.swap_logprobs(fault.call, second, kept_until)
        self._reply.findings.put_in_place_of(fault.call, mended)
        return mended

    def _may_take_its_place(self, fault: Fault, later: Call, second: Attempt) -> bool:
        tool = self._reply.rules.judge.tools.by_name.get(later.name)
        is_to_that_tool = fault.tool is None or fault.tool.name == later.name
        if tool is None or not is_to_that_tool or later.problem or is_repeat(later, self._reply.calls):
            return False
        # The engine's own grammar would never have let the model write a forbidden key.
        is_bound = tool.strict and second.ask.step is Step.CONSTRAIN and (second.record.profile or Profile()).constrains
        return is_same_call(fault, tool, loads(later.arguments), may_drop_forbidden=is_bound)


def _written_keys(fault: Fault) -> set[str]:
    """Returns the keys that the model wrote. It is empty if the call was unreadable, since the rest may hold any."""
    return set() if fault.unread else set(fault.arguments)


def _pinned(fault: Fault) -> Json:
    """Returns the short arguments that have no fault."""
    faulty = {path[0] for path in fault.paths if path}
    texts = {key: dumps(value) for key, value in fault.arguments.items() if key not in faulty}
    return {key: json.loads(text) for key, text in texts.items() if len(text) <= _LONGEST_PINNED}
