"""Runs load.py three times for each workload, and reports the medians of toolmend's ratios within a run (Linux).

python -m bench.ratios [WORKLOAD ...]        nginx must be on the PATH
"""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent
ADDRESSES = "--upstream {upstream} --port {port}"
PROXIES = {
    "relay": f"{sys.executable} {HERE}/baseline_relay.py {ADDRESSES}",
    "nginx": f"sh {HERE}/nginx_relay.sh {{upstream}} {{port}}",
    "toolmend": f"{sys.executable} -m proxy serve {ADDRESSES}",
}
WORKLOADS = {
    "prose-64": "--workload prose",
    "prose-512": "--workload prose --streams 512 --tokens 60 --pace 8",
    "reasoning-64": "--workload reasoning",
    "tool-64": "--workload tool",
}


def run(options: str, proxies: dict[str, str] = PROXIES) -> dict[str, dict[str, float]]:
    command = [sys.executable, str(HERE / "load.py"), "--json", *options.split()]
    command += [f"--proxy={name}={start}" for name, start in proxies.items()]
    lines = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True).stdout.splitlines()
    rows = {row["proxy"]: row for row in map(json.loads, lines)}
    if rows.keys() != proxies.keys():
        sys.exit(f"no result from: {', '.join(proxies.keys() - rows.keys())}")
    return rows


def main() -> None:
    print("| Workload | CPU to relay | to nginx | Observing to relay | Added p50, ms | p99, ms | MiB | Failed |")
    print("| --- " * 8 + "|")
    proxies = PROXIES | {"observing": f"{PROXIES['toolmend']} --mode observe"}
    for name in sys.argv[1:] or WORKLOADS:
        runs = [run(WORKLOADS[name], proxies) for _ in range(3)]
        ratios = [
            median(rows[one]["cpu_ms_request"] / rows[other]["cpu_ms_request"] for rows in runs)
            for one, other in (("toolmend", "relay"), ("toolmend", "nginx"), ("observing", "relay"))
        ]
        own = [median(rows["toolmend"][key] for rows in runs) for key in ("added_p50_ms", "added_p99_ms", "rss_mib")]
        failed = sum(row["failed"] for rows in runs for row in rows.values())
        cells = [name, *(f"{ratio:.2f}" for ratio in ratios), *(f"{figure:.1f}" for figure in own), str(failed)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
