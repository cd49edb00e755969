"""The most tokens a second that one process carries with under 20 ms added at the median (Linux).

python -m bench.capacity        nginx must be on the PATH

Each step adds streams of 100 tokens a second, for three seconds. A step holds if two of three runs do.
"""

import sys
from functools import partial
from itertools import takewhile

from bench.ratios import PROXIES, run

PACE = 100
STREAMS = (32, 48, 64, 96, 128, 160, 192, 224, 256, 320, 384, 512)
LIMIT_MS = 20


def holds(name: str, streams: int) -> bool:
    results = []
    while results.count(True) < 2 and results.count(False) < 2:
        row = run(f"--workload prose --streams {streams} --tokens {3 * PACE} --pace {PACE}", {name: PROXIES[name]})[
            name
        ]
        # The load itself has a limit, and then sends less than it should.
        kept_pace = row["tokens_per_second"] > 0.95 * PACE * streams
        results.append(row["added_p50_ms"] < LIMIT_MS and not row["failed"] and kept_pace)
        print(f"  {name}, {streams} streams: {row}", file=sys.stderr)
    return results[-1]


def main() -> None:
    for name in PROXIES:
        carried = list(takewhile(partial(holds, name), STREAMS))
        print(f"{name}: {PACE * max(carried, default=0):,} tokens a second", flush=True)


if __name__ == "__main__":
    main()
