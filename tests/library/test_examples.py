"""The library's examples in the manual, run from a wheel that is unpacked outside the checkout."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
EXAMPLES = [
    example
    for page in ("README.md", "docs/library.md")
    for example in re.findall(r"```python\n(import toolmend\n.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(folder)
    return folder


def test_the_wheel_says_that_it_has_types(unpacked):
    assert (unpacked / "toolmend/py.typed").exists()


@pytest.mark.parametrize("number", range(3))
def test_an_example_prints_what_its_comments_say(unpacked, number):
    example = EXAMPLES[number]
    check = f"assert toolmend.__file__.startswith({str(unpacked)!r})"
    done = subprocess.run([sys.executable, "-c", example + check], cwd=unpacked, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == re.findall(r"# → (.*)", example) != []
