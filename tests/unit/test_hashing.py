"""Cache keys change with code and data, and not with comments, descriptions or row order."""

import polars as pl
import pytest

from meterhouse.orchestration.hashing import (
    compute_code_hash,
    compute_fingerprint,
    compute_source_digest,
)

PYTHON_SOURCE = '''"""Module."""
LIMIT = Field(3, description="The limit.")
"""Attribute."""
def scale(value):  # comment
    """Function."""
    return value * 2, "a message"
'''
SCHEMA_SOURCE = 'TABLE = TableSchema("loads", "One row per load.", {"kw": (Float64, "The load.")})'
SQL_SOURCE = (
    "{# macro comment #}\nselect '--a  b' as text, -- it's a comment\n  1 /* block */ from t"
)


@pytest.mark.parametrize(
    ("file_name", "source", "old", "new", "changes_digest"),
    [
        ("model.py", PYTHON_SOURCE, "# comment", "# other\n\n", False),
        ("model.py", PYTHON_SOURCE, "Module.", "Other.", False),
        ("model.py", PYTHON_SOURCE, "Attribute.", "Other.", False),
        ("model.py", PYTHON_SOURCE, '"""Function."""', "", False),
        ("model.py", PYTHON_SOURCE, "The limit.", "Other.", False),
        ("model.py", PYTHON_SOURCE, "* 2", "* 2.0", True),
        ("model.py", PYTHON_SOURCE, "* 2", "+ 2", True),
        ("model.py", PYTHON_SOURCE, "a message", "another message", True),
        ("tables.py", SCHEMA_SOURCE, "The load.", "Mean load.", False),
        ("tables.py", SCHEMA_SOURCE, '"kw"', '"mw"', True),
        ("tables.py", SCHEMA_SOURCE, "Float64", "Float32", True),
        ("model.sql", SQL_SOURCE, "macro comment", "other\ncomment", False),
        ("model.sql", SQL_SOURCE, "-- it's a comment", "", False),
        ("model.sql", SQL_SOURCE, "/* block */", "\n", False),
        ("model.sql", SQL_SOURCE, "--a  b", "--a b", True),
        ("model.sql", SQL_SOURCE, "  1", "  2", True),
    ],
)
def test_source_digest_ignores_only_documentation(
    tmp_path, file_name, source, old, new, changes_digest
):
    path, digests = tmp_path / file_name, set()
    assert old in source
    for text in (source, source.replace(old, new)):
        path.write_text(text)
        digests.add(compute_source_digest(path))
    assert (len(digests) == 2) == changes_digest


def test_code_pattern_without_a_match_raises():
    with pytest.raises(FileNotFoundError, match="ml/renamed"):
        compute_code_hash("ml/core/*.py", "ml/renamed/*.py")


def test_frame_fingerprint_depends_on_values_but_not_row_order():
    frame = pl.DataFrame({"meter_id": ["a", "b"], "cluster_id": [1, 2]})
    assert compute_fingerprint(frame) == compute_fingerprint(frame.reverse())
    swapped = frame.with_columns(pl.col("cluster_id").reverse())
    assert compute_fingerprint(frame) != compute_fingerprint(swapped)
