"""Real code, JSON and Markdown, each file read as a reply with tools declared. None may change, give a call or be
asked for again.

python -m bench.corpus [FOLDER ...]        without folders: Python's own library and the installed packages
"""

import sys
import sysconfig

from tests.support.corpus import check, files


def main() -> int:
    library = [path for path in files([sysconfig.get_path("stdlib")]) if "site-packages" not in path.parts]
    paths = files(sys.argv[1:]) if sys.argv[1:] else library + files([sysconfig.get_path("purelib")])
    sizes, called, changed = check(paths)
    print(f"{len(paths)} files:", ", ".join(f"{size / 1e6:.1f} MB of {suffix}" for suffix, size in sizes.items()))
    print(f"{len(called)} gave a call or a second attempt, {len(changed)} were changed", *called, *changed, sep="\n")
    return int(bool(called or changed))


if __name__ == "__main__":
    sys.exit(main())
