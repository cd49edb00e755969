"""Try the chat templates in trl's wheel on the real vLLM, through toolmend and with vLLM's own parsers.

python -m bench.vllm_templates [FAMILY ...]        vllm-0.36-python must be on the PATH

The replies are those of bench.templates: what the template itself renders for an assistant turn. The template's markers
are control tokens. A template passes through toolmend if every reply is read right, a first and a second turn have
vLLM's own prompt, and a forced call arrives.
"""

import argparse
import json
import shutil
from pathlib import Path

from tests.support.rendered_replies import (
    CASES,
)
from tests.support.vllm import Vllms
from tests.support.vllm_templates import (
    FAMILIES,
    examine,
    templates_of,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--details", type=Path, help="an existing folder for the faults")
    options = parser.parse_args()
    with Vllms(shutil.which("vllm-0.36-python")) as forks:
        report(forks, options)


def report(forks: Vllms, options: argparse.Namespace) -> None:
    print("| Family | Templates | Pass through toolmend | Replies | Right: toolmend | vLLM | Faults |")
    for family in options.families:
        _, tool_parser, reasoning_parser = FAMILIES[family]
        parsers = ["--enable-auto-tool-choice", "--tool-call-parser", tool_parser]
        parsers += ["--reasoning-parser", reasoning_parser] if reasoning_parser else []
        results = list(examine(forks, templates_of(forks.python, family), *parsers))
        replies = sum(count for *_, count in results)
        right = [replies - sum(len(result[side].keys() & CASES) for result in results) for side in (1, 2)]
        failing = "; ".join(f"{name}: {' '.join(ours)}" for name, ours, *_ in results if ours)
        passing = sum(not ours for _, ours, *_ in results)
        print("|", " | ".join(map(str, [family, len(results), passing, replies, *right, failing])), "|", flush=True)
        if options.details:
            (options.details / f"{family}.json").write_text(json.dumps(results, indent=1, ensure_ascii=False))


if __name__ == "__main__":
    main()
