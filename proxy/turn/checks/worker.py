"""The process in which schema checks run that are not provably cheap. It lives until a check passes one of its caps.

Each line of its input is a text and a schema. It answers with a line of the result, or of the reason
why there is none. A check in Rust cannot be interrupted, so the kernel enforces the caps, by ending the process.
"""

import json
import signal
import sys

from proxy.core.tools.validation import UncheckableError, first_problem, flaws_in

CPU_SECONDS = 2.0
MEMORY_MIB = 160


def answer(text: str, schema_text: str) -> dict[str, object]:
    try:
        return {"result": first_problem(text, schema_text), "flaws": flaws_in(schema_text)}
    except UncheckableError as error:
        return {"cause": str(error)}


def main() -> None:
    is_capped = sys.platform != "win32"
    if is_capped:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        inherited = resource.getrlimit(resource.RLIMIT_DATA)[1]
        cap = min(MEMORY_MIB << 20, inherited) if inherited > 0 else MEMORY_MIB << 20
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    for line in sys.stdin.buffer:
        if is_capped:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        print(json.dumps(answer(*json.loads(line))), flush=True)


if __name__ == "__main__":
    try:
        main()
    except MemoryError:
        signal.raise_signal(signal.SIGABRT)  # as Rust ends when it runs out
