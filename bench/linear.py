"""The extractor's cost per character at 100 KB and at 1 MB, for ordinary and hostile replies.

python -m bench.linear
"""

import gc
import time

import toolmend
from tests.support.hostile_replies import HOSTILE, TOOLS


def read(raw: str, piece: int) -> toolmend.Message:
    parser = toolmend.Parser([{"name": name, "parameters": schema} for name, schema in TOOLS.items()])
    for at in range(0, len(raw), piece):
        parser.feed(raw[at : at + piece])
    return parser.finish()


def microseconds_per_character(raw: str) -> float:
    gc.collect()
    start = time.process_time()
    read(raw, piece=4)
    return (time.process_time() - start) * 1e6 / len(raw)


def main() -> None:
    print("| Reply | µs a character, 100 KB | 1 MB | Ratio |\n| --- | --- | --- | --- |")
    for name, make in HOSTILE.items():
        read(make(1000), piece=4)
        small, large = (microseconds_per_character(make(size)) for size in (100_000, 1_000_000))
        print(f"| {name} | {small:.2f} | {large:.2f} | {large / small:.2f} |", flush=True)


if __name__ == "__main__":
    main()
