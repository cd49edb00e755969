"""Writes sound calls in nine dialects, makes one slip in each, and counts what the client gets.

python -m bench.slips [--seeds 1 2 3] [--calls 300] [--values FILE] [--show 10]

A slip that leaves well-formed markup cannot be noticed by anyone, and is left out. Slips are weighted evenly, so the
shares show which way the reader errs, not a rate in the field. The values are model-written.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from tests.support.slips import (
    OUTCOMES,
    VALUES,
    measure,
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--values", type=Path, default=VALUES)
    parser.add_argument("--show", type=int, default=10, help="how many of the shortest faults to print")
    options = parser.parse_args()
    print(f"| Mode | Slips | {' | '.join(OUTCOMES)} | sound misread |\n" + "| --- " * 8 + "|")
    faults: set[str] = set()
    for mode in ("whole", "live"):
        runs = [measure(seed, options.calls, live=mode == "live", values=options.values) for seed in options.seeds]
        totals = sum((counts for counts, _ in runs), Counter[str]())
        faults.update(*(found for _, found in runs))
        slips = sum(totals[name] for name in OUTCOMES)
        shares = " | ".join(f"{totals[name] / slips:.1%}" for name in OUTCOMES)
        print(f"| {mode} | {slips} | {shares} | {totals['sound misread']} of {len(runs) * options.calls} |", flush=True)
    print(*sorted(faults, key=len)[: options.show], sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
