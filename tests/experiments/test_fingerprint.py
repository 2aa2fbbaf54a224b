import time

import pytest

from graphalloc.experiments.fingerprint import saved_code

FILES = {
    "__init__.py": "",
    "study/__init__.py": "from pkg.study.train import train\n",
    "study/train.py": '''
from pathlib import Path
from pkg.study import net

RATE = 0.1

def train():
    """Fits it."""
    from pkg.study.late import finish
    return finish(net.Net(RATE), Path(__file__).with_name("weights.bin"))

def other():
    return 1
''',
    "study/net.py": """
UNUSED = 2
RATE = 0.3

class Net:
    size = 8 * RATE
    def _repr_html_(self):
        return 'b'
""",
    "study/late.py": """
from math import floor as whole

RATE = 0.1
TABLE = {}
for key in "ab":
    TABLE[key] = 7

def finish(*parts):
    return 5 * whole(RATE) * TABLE["a"]
""",
    "study/weights.bin": "w",
    "study/spare.bin": "s",
}


@pytest.mark.parametrize(
    ("name", "old", "new", "matters"),
    [
        ("train.py", "0.1", "0.2", True),
        ("net.py", "size = 8", "size = 9", True),
        ("late.py", "5", "4", True),
        ("late.py", "0.1", "0.3", True),  # Other modules that are reached have each of these lines.
        ("late.py", "floor", "ceil", True),
        ("late.py", "7", "8", True),
        ("weights.bin", "w", "x", True),
        ("train.py", "Fits it.", "Trains it.", False),
        ("train.py", "return 1", "return 2  # unreached", False),
        ("net.py", "UNUSED = 2", "UNUSED = 3", False),
        ("net.py", "'b'", "'i'", False),
        ("spare.bin", "s", "t", False),
    ],
)
def test_a_digest_follows_what_the_function_reaches(tmp_path, name, old, new, matters):
    package = tmp_path / "pkg"
    (package / "study").mkdir(parents=True)
    for path, text in FILES.items():
        (package / path).write_text(text)

    def digests():
        index = saved_code(package)
        script = "from pkg import study\nstudy.train()"
        return index.digest([("pkg.study.train", ("train",))]), index.script_digest(script)

    before = digests()
    assert saved_code(package) is saved_code(package)
    time.sleep(0.02)  # a tick of the file system's clock
    (package / "study" / name).write_text(FILES[f"study/{name}"].replace(old, new))
    assert [first != second for first, second in zip(before, digests(), strict=True)] == [matters] * 2
