"""What a reply is worth to the client that holds it, and what toolmend would have done with it.

`compare` and `--mode observe` both judge here, so that their verdicts mean the same.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace

from proxy import jsonio
from proxy.core.engine_calls import PARSED_BY_THE_ENGINE
from proxy.core.events import Call, FaultKind, Outcome, Rejected
from proxy.core.mending.doubts import doubts
from proxy.core.reader import Delta, read_reply
from proxy.core.rules import Live
from proxy.core.tools.schema import Schema
from proxy.fronts import Front
from proxy.fronts.received import Part
from proxy.profile import Profile
from proxy.prompt.ask import Ask
from proxy.request.chat import ChatRequest
from proxy.trace import Answer, Observation, Verdict, Would
from proxy.turn.attempt import rules_for
from proxy.turn.checks.checker import Checker
from proxy.turn.follow_ups.base import first_ask
from proxy.turn.policy import Policy
from proxy.turn.rehearsal import Rehearsal, rehearse

_ANY_OBJECT = Schema({"type": "object"})
_TOKEN = 4
"""About so many characters make a token."""


def verdict(request: ChatRequest, answer: Answer, *, is_right: bool | None = None, wants_none: bool = False) -> Verdict:
    """Returns the verdict on a reply that came. `is_right` is None where the right answer is not known."""
    forbidden = request.tools.by_name.keys() - request.tools.allowed
    if any(wants_none or call.name in forbidden for call in answer.calls):
        return Verdict.FALSE_CALL
    if any(call.problem for call in answer.calls):
        return Verdict.INVALID
    if is_right:
        return Verdict.RIGHT
    if answer.has_call_in_content and request.tools.allowed:
        return Verdict.IN_CONTENT
    if answer.calls:
        return Verdict.VALID if is_right is None else Verdict.WRONG
    is_owed = is_right is not None or request.forced or not answer.content.strip()
    return Verdict.MISSED if is_owed else Verdict.NO_CALL


class Examiner:
    """Examines the replies to one request. `profile` is what is known of the model without asking its engine."""

    def __init__(self, request: ChatRequest, policy: Policy, profile: Profile, checker: Checker) -> None:
        self._request = request
        self._policy = policy
        self._profile = profile
        self._checker = checker

    async def answer_in(self, parts: list[Part], front: Front) -> Answer:
        """Returns the reply in the parts of one choice, with nothing repaired."""
        content, reasoning = ("".join(p.text for p in parts if p.kind == kind) for kind in ("content", "reasoning"))
        finish = next(("length" if part.is_cut else part.text for part in parts if part.kind == "end"), None)
        calls = [_call_in(part, front) for part in parts if part.kind == "call"]
        return await self.examined(Answer(content, reasoning, calls, finish))

    async def examined(self, answer: Answer) -> Answer:
        """Returns the reply with each call's problem, and with whether a call, sound or not, is left in its text.

        Every dialect counts here, whatever --dialect says.
        """
        calls = [replace(call, problem=call.problem or await self._problem(call)) for call in answer.calls]
        tools = self._request.tools
        request = replace(self._request, tools=tools.only(tools.by_name), answer_schema=None)
        policy = Policy(extra_dialects=self._policy.extra_dialects)
        rules = rules_for(Ask(request), policy, self._profile, live=Live.NONE, check=self._checker.check)
        reply = await self._checker.run(read_reply(rules, _whole(replace(answer, calls=[]))))
        outcomes = [o for o in reply.outcomes if not (isinstance(o, Rejected) and o.reason is FaultKind.COPIED)]
        holds_a_call = bool(outcomes or doubts(reply)) or FaultKind.UNREAD_MARKUP in reply.findings.hints
        return replace(answer, calls=calls, has_call_in_content=holds_a_call)

    async def observation(self, answer: Answer, can_continue: Callable[[], Awaitable[bool]]) -> Observation:
        """Judges a reply. `can_continue` is asked only if mending would have the model go on from its own text."""
        given = verdict(self._request, answer)
        rehearsal = await self._rehearse(answer, self._profile)
        if isinstance(step := rehearsal.next_step, Ask) and step.opening and not await can_continue():
            rehearsal = await self._rehearse(answer, self._profile._replace(continues=False))
        reply = rehearsal.attempt.reply
        has_mended_calls = not given.is_good and bool(reply.calls) and not any(call.problem for call in reply.calls)
        would = Would.ASK_AGAIN if rehearsal.asks_again else Would.MEND if has_mended_calls else Would.PASS
        return Observation(given, would, answer, self._verdicts_by_tool(answer, reply.outcomes))

    async def _rehearse(self, answer: Answer, profile: Profile) -> Rehearsal:
        deltas, limit = _as_deltas(answer)
        ask = first_ask(self._request, self._policy)
        return await self._checker.run(
            rehearse(ask, self._policy, profile, deltas, token_limit=limit, check=self._checker.check)
        )

    def _verdicts_by_tool(self, answer: Answer, found: list[Outcome]) -> dict[str, Verdict]:
        """Judges each tool by its own calls, so that none is blamed for another's fault."""
        in_content = (one.name for one in found if one.name and one.dialect != PARSED_BY_THE_ENGINE)
        own: defaultdict[str, Answer] = defaultdict(Answer)
        for name in in_content if answer.has_call_in_content else ():
            own[name].has_call_in_content = True
        for call in answer.calls:
            own[call.name].calls.append(call)
        return {name: verdict(self._request, part) for name, part in own.items()}

    async def _problem(self, call: Call) -> str | None:
        if (tool := self._request.tools.by_name.get(call.name)) is None:
            return "there is no such tool"
        problem = await self._checker.problem(call.arguments, _ANY_OBJECT)
        return problem or await self._checker.problem(call.arguments, tool.schema)


def _whole(answer: Answer) -> Delta:
    calls = enumerate(answer.calls)
    parsed = [{"index": at, "function": {"name": call.name, "arguments": call.arguments}} for at, call in calls]
    return Delta(answer.content, answer.reasoning, parsed, finish="length" if answer.finish == "length" else "stop")


def _as_deltas(answer: Answer) -> tuple[list[Delta], int | None]:
    """Returns a reply as a turn would have read it, and its token limit if its thought alone has used that up."""
    thought = answer.reasoning
    if answer.finish != "length" or answer.content or answer.calls:
        return [_whole(answer)], None
    deltas = [Delta(reasoning=thought[at : at + _TOKEN]) for at in range(0, len(thought), _TOKEN)]
    return [*deltas, Delta(finish="length")], len(deltas)


def _call_in(part: Part, front: Front) -> Call:
    arguments = jsonio.text({"input": part.text}) if part.is_plain_text else part.text
    lacks_an_id = front.calls_need_ids and not part.id
    return Call(
        front.tool_called(part.label), arguments, problem=part.flaw or ("it has no id" if lacks_an_id else None)
    )
