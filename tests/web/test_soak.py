import os
import sys

import pytest

from tests.support.soak import soak, soak_large


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_mixed_and_faulty_requests_leak_no_memory_task_or_socket():
    warm, end, wrong = soak(20_000 if os.environ.get("CI") else 2_000)
    assert wrong == 0
    assert (end["tasks"], end["sockets"]) == (warm["tasks"], warm["sockets"])
    assert end["rss_mib"] - warm["rss_mib"] < 10


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_large_turns_do_not_pile_up():
    warm, end, wrong = soak_large(45)
    assert wrong == 0
    assert end - warm < 50
