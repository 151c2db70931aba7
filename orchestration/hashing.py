"""Fingerprints of data, settings and code, for cache keys."""

import ast
import functools
import hashlib
import importlib.metadata
import re
from pathlib import Path
from typing import Any

import polars as pl
import pydantic_core

CODE_ROOT = Path(__file__).parent.parent
DIGEST_LENGTH = 24

# Group 1 captures a string literal or quoted identifier, which may contain comment markers.
_SQL_TOKEN = re.compile(r"""('[^']*'|"[^"]*")|(?:\s|--[^\n]*|/\*.*?\*/|\{#.*?#\})+""", re.DOTALL)


def _serialize_frame(value: Any) -> Any:
    if isinstance(value, pl.DataFrame):
        return [value.columns, value.hash_rows().cast(pl.Int128).sum()]
    raise TypeError(f"cannot fingerprint a {type(value).__name__}")


def compute_fingerprint(*values: Any) -> str:
    """Hash JSON values, dates, configs and frames. The row order of a frame is ignored."""
    serialized = pydantic_core.to_json(values, fallback=_serialize_frame)
    return hashlib.sha256(serialized).hexdigest()[:DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str:
    """Return the truncated SHA-256 of the bytes of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def get_library_version(name: str) -> str | None:
    """Return the installed version of distribution `name`, or None if it is not installed."""
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _normalize_python(source: str, is_schema_module: bool) -> str:
    """Return the syntax tree of `source` without docstrings or `description=` arguments.

    In a schema module every string that contains a space is a description too.
    """

    def is_documentation(node: Any) -> bool:
        if isinstance(node, ast.keyword):
            return node.arg == "description"
        return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

    def convert_node(node: Any) -> Any:
        if isinstance(node, ast.AST):
            return type(node).__name__, *(convert_node(getattr(node, f)) for f in node._fields)
        if isinstance(node, list):
            return [convert_node(child) for child in node if not is_documentation(child)]
        return "" if is_schema_module and isinstance(node, str) and " " in node else node

    return repr(convert_node(ast.parse(source)))


def compute_source_digest(path: Path) -> str:
    """Hash the file `path`, ignoring comments, descriptions and layout in Python and SQL."""
    if path.suffix == ".py":
        source = path.read_text(encoding="utf-8")
        return compute_fingerprint(_normalize_python(source, path.name == "tables.py"))
    if path.suffix == ".sql":
        source = path.read_text(encoding="utf-8")
        return compute_fingerprint(_SQL_TOKEN.sub(lambda match: match[1] or " ", source).strip())
    return compute_file_digest(path)


_compute_cached_source_digest = functools.cache(compute_source_digest)


def find_code_files(pattern: str) -> list[Path]:
    """Return the package's files that match glob `pattern`. Raise if there are none."""
    files = [path for path in CODE_ROOT.glob(pattern) if path.is_file() and path.suffix != ".pyc"]
    if not files:
        # An empty match would hash to a constant, and code changes would go undetected.
        raise FileNotFoundError(f"code pattern {pattern!r} matches no file under {CODE_ROOT}")
    return sorted(files)


@functools.cache
def compute_code_hash(*patterns: str, libraries: tuple[str, ...] = ()) -> str:
    """Hash the package's files that match `patterns`, and the versions of `libraries`."""
    files = (path for pattern in patterns for path in find_code_files(pattern))
    return compute_fingerprint(
        {
            path.relative_to(CODE_ROOT).as_posix(): _compute_cached_source_digest(path)
            for path in files
        },
        {name: get_library_version(name) for name in libraries},
    )
