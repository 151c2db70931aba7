"""Error codes are a public interface, so each one is documented."""

import re

from benchmarks.support.paths import REPOSITORY


def test_documented_codes_equal_the_codes_in_the_source():
    files = [*REPOSITORY.glob("ml/**/*.py"), *REPOSITORY.glob("orchestration/**/*.py")]
    # The codes in tables.py identify checks, not errors.
    source = "\n".join(file.read_text("utf-8") for file in files if file.name != "tables.py")
    manual = (REPOSITORY / "docs/errors.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"^\| `(\w+)` \|", manual, re.MULTILINE))
    assert set(re.findall(r'(?<!filter\()\bcode="(\w+)"', source)) <= documented
    assert {code for code in documented if code not in source} == set()
