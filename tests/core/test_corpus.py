import sysconfig

from tests.support.corpus import SUFFIXES, check, files

EACH = 4_000_000


def test_ten_megabytes_of_real_code_json_and_markdown_pass_unchanged():
    paths, room = [], dict.fromkeys(SUFFIXES, EACH)
    for path in files([sysconfig.get_path("purelib")]):
        if room[path.suffix] > 0:
            room[path.suffix] -= path.stat().st_size
            paths.append(path)
    sizes, called, changed = check(paths)
    assert (called, changed) == ([], [])
    assert sizes.total() >= 10_000_000 and min(sizes.values()) > 100_000
