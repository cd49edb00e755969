"""What the model wrote for one choice, and what has been read in it. A `Reader` fills it."""

from dataclasses import dataclass, field

from proxy.core.delivery.findings import Findings
from proxy.core.delivery.outbox import Outbox
from proxy.core.events import Call, Outcome, ParsedCall
from proxy.core.rules import Rules
from proxy.core.scan.cursor import Cursor


@dataclass(eq=False, slots=True)
class Reply:
    """One reply, as far as it has been read."""

    rules: Rules
    opened: str | None
    """The opener of the reasoning block in which the reply's text starts, if it starts in one."""
    outbox: Outbox
    cursor: Cursor = field(default_factory=Cursor)
    findings: Findings = field(default_factory=Findings)
    our_start: str = ""
    """The text with which the prompt began this reply."""
    parsed_reasoning: list[str] = field(default_factory=list)
    """What the engine itself sent as reasoning."""
    parsed_calls: list[ParsedCall] = field(default_factory=list)
    finish: str | None = None
    stop: str | None = None

    @property
    def raw(self) -> str:
        return self.cursor.text(0, self.cursor.size)

    @property
    def cut(self) -> bool:
        """Returns whether something other than the model ended the reply."""
        return self.finish != "stop" or self.stop is not None

    @property
    def content(self) -> str:
        return self.outbox.content.text

    @property
    def reasoning(self) -> str:
        return self.outbox.reasoning.text

    @property
    def outcomes(self) -> list[Outcome]:
        """Returns every call and rejection, in the order of the reply."""
        return self.findings.outcomes

    @property
    def calls(self) -> list[Call]:
        return self.findings.calls

    @property
    def is_only_calls(self) -> bool:
        return 0 < len(self.calls) == len(self.outcomes) and not self.content.strip()
