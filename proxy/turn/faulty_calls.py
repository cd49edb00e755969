"""Mending the calls to declared tools that are unreadable or break their schema, one call at a time.

The model first goes on from the last sound point of its own reply. If it repeats its fault, or the engine cannot
continue a prompt, it is told the reason. Either way, only the faulty values are taken from the answer.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from proxy.core.events import Call, Json, Outcome, Reason, rejection
from proxy.core.mending.arguments import dumps, loads, sound_scalars
from proxy.core.mending.faults import Fault, faulty_calls, schema_fault
from proxy.core.mending.splice import answer_to, spliced
from proxy.core.mending.unreadable import unreadable_fault
from proxy.core.tools.repeated_keys import repeated_paths
from proxy.core.tools.validation import Path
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
        self._tried: list[Outcome] = []
        self._may_continue = ladder.reask > 0 and first.ask.constraint is None
        """False once the model has repeated a fault from its own prefix. It would do so in its other calls too."""

    async def run(self) -> None:
        # We began that call in place of a schema, so the schema is owed even if nothing is asked again.
        if not self._ladder.reask and self._first.ask.step is not Step.BEGIN:
            return
        tried = self._tried
        while self._ladder.has_room and len(tried) < 2 * MAX_CALLS:
            call = next((call for call in faulty_calls(self._reply) if id(call) not in map(id, tried)), None)
            if call is None:
                return
            tried.append(call)
            fault = await self._fault_of(call)
            steps = self._steps(fault, await self._ladder.profile())
            if await self._ladder.climb(steps, partial(self._use, fault)):
                self._ladder.refund()

    async def _fault_of(self, call: Outcome) -> Fault:
        if not isinstance(call, Call):
            return await self._checker.run(unreadable_fault(self._reply, call))
        schema = self._ladder.request.tools.by_name[call.name].schema
        return schema_fault(self._reply, call, await self._checker.violations(call.arguments, schema))

    def _steps(self, fault: Fault, profile: Profile) -> Iterator[Ask]:
        first = self._first
        ask = replace(first.ask, cause=Cause.FAULTY_CALL, reason=fault.reason)
        ask = replace(ask, reasoning=first.finished_reasoning, constraint=None)
        if profile.constrains:
            # A value that was sampled by bad luck is best replaced by the likeliest one.
            ask = replace(ask, options=ask.options | {"temperature": 0})
        sound_text = first.opening(fault.cut.offset, fault.cut.added) if fault.cut else None
        if sound_text and self._may_continue:
            yield replace(ask, step=Step.CONTINUE, opening=sound_text)
            self._may_continue = False
        which = "your last call" if len(self._reply.outcomes) > 1 else "that call"
        complaint = first.complaint(f"{fault.reason} Write {which} again, corrected.", fault.call)
        told = replace(ask, complaints=(*ask.complaints, complaint), expected=(fault.tool,), opening=None)
        if self._may_be_constrained(fault):
            tool = narrowed(fault.tool, _written_keys(fault), _pinned(fault))
            yield replace(told, step=Step.CONSTRAIN, reasoning="", constraint=Constraint((tool,)))
        elif sound_text and profile.continues and first.ask.constraint is None:
            yield replace(told, step=Step.COMPLAIN, opening=sound_text)
        elif profile.call_start:
            opening = call_opening(profile.call_start, told.expected)
            yield replace(told, step=Step.COMPLAIN, reasoning="", opening=opening)
        else:
            yield replace(told, step=Step.COMPLAIN, reasoning=None, options=first.ask.options)

    def _may_be_constrained(self, fault: Fault) -> bool:
        is_promised = self._ladder.request.forced or fault.tool.strict
        return not fault.in_string and (is_promised or len(fault.call.raw) < _LONG_CALL)

    async def _use(self, fault: Fault, second: Attempt) -> Call | None:
        """Puts the second attempt's values into the faulty call, and returns the call if that has mended it."""
        answer = await self._answer_in(second, fault)
        arguments = None if answer is None else spliced(fault, answer)
        if answer is None or arguments is None:
            return None
        mended = await self._checked(fault, arguments)
        if mended.problem and not await self._has_an_older_fault(fault, mended):
            return None
        if isinstance(fault.call, Call):
            self._trace.rejections.append(rejection(fault.call, Reason.SCHEMA, fault.call.problem or ""))
        kept_until = fault.cut.offset if fault.cut and second.reply.our_start else None
        self._first.swap_logprobs(fault.call, second, kept_until)
        self._reply.found.put_in_place_of(fault.call, mended)
        second.record.use(_what_was_taken(fault, arguments))
        return mended

    async def _answer_in(self, second: Attempt, fault: Fault) -> Json | None:
        """Returns the arguments of the second attempt's call that is about the faulty one."""
        outcomes = new_outcomes(second.reply)
        goes_on_in_the_call = bool(second.reply.our_start) and second.ask.opening is not None and fault.cut is not None
        if goes_on_in_the_call:
            outcomes = outcomes[:1]
        texts = [o.arguments for o in outcomes if isinstance(o, Call) and o.name == fault.tool.name]
        answers = [loads(text) for text in texts if not repeated_paths(text)]
        if goes_on_in_the_call or not answers:
            return next(iter(answers), None)
        siblings = [o for o in self._reply.outcomes if o.name == fault.tool.name and o is not fault.call]
        return answer_to(fault, answers, [await self._sound_values(other) for other in siblings[:_MAX_COMPARED]])

    async def _sound_values(self, call: Outcome) -> dict[Path, Any]:
        if isinstance(call, Call) and not call.problem:
            return sound_scalars(loads(call.arguments), set())
        if not isinstance(call, Call) and not call.is_failed_call:
            return {}
        fault = await self._fault_of(call)
        return sound_scalars(fault.arguments, fault.paths)

    async def _checked(self, fault: Fault, arguments: Json) -> Call:
        text = dumps(arguments)
        problem = await self._checker.problem(text, fault.tool.schema)
        if isinstance(fault.call, Call):
            return replace(fault.call, arguments=text, problem=problem)
        return Call(fault.tool.name, text, fault.call.dialect, problem=problem, raw=fault.call.raw)

    async def _has_an_older_fault(self, fault: Fault, mended: Call) -> bool:
        """Returns whether an unreadable call now breaks its schema only in values that were readable at first."""
        if fault.unread_at is None:
            return False
        violations = await self._checker.violations(mended.arguments, fault.tool.schema)
        return all(violation.path and violation.path[0] in fault.arguments for violation in violations)


def _written_keys(fault: Fault) -> set[str]:
    """Returns none for an unreadable call, since its unread part may hold any."""
    return set(fault.arguments) if fault.unread_at is None else set()


def _pinned(fault: Fault) -> Json:
    """Returns the short sound scalars among the arguments. A fault of the arguments as a whole leaves none."""
    sound = sound_scalars(fault.arguments, fault.paths)
    texts = {str(path[0]): dumps(value) for path, value in sound.items() if len(path) == 1}
    return {key: json.loads(text) for key, text in texts.items() if len(text) <= _LONGEST_PINNED}


def _what_was_taken(fault: Fault, arguments: Json) -> str:
    keys = {str(path[0]) for path in fault.paths if path} | (arguments.keys() - fault.arguments.keys())
    named = ", ".join(f"`{key[:100]}`" for key in sorted(keys)[:MAX_CALLS])
    return f"{named or 'the arguments'} of {fault.tool.name}"
