import pytest

from tests.support.cases import CASES, case_id, check, chunkings
from tests.support.reading import read_case


@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_case_reads_right_in_every_chunking(case):
    first, *others = [read_case(case, pieces) for pieces in chunkings(case)]
    check(first.reading, case, first.asked_again)
    assert [(one.reading, one.asked_again) for one in others] == [(first.reading, first.asked_again)] * len(others)


@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_live_fragments_join_to_the_text_of_whole_mode(case):
    for pieces in chunkings(case):
        whole, live = read_case(case, pieces), read_case(case, pieces, live=True)
        if live.broken:
            assert live.broken.detail in [getattr(outcome, "detail", None) for outcome in whole.reply.outcomes]
        else:
            assert live.streamed_calls == whole.reading.calls
            assert live.reading == whole.reading
