"""Mixed and faulty requests against one proxy process on loopback, to show that nothing leaks (Linux).

python -m bench.soak [REQUESTS]
"""

import sys

from tests.support.soak import soak, soak_large

if __name__ == "__main__":
    print("warm: {}\nend:  {}\nwrong responses: {}".format(*soak(int(sys.argv[1]) if sys.argv[1:] else 20_000)))
    print("large turns: {} MiB warm, {} MiB at the end, {} wrong".format(*soak_large(45)))
