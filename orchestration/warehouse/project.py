"""The files of a dbt project, their two hashes, and accessors for the nodes of dbt's manifest."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml

from meterhouse.orchestration.hashing import (
    CODE_ROOT,
    compute_code_hash,
    compute_fingerprint,
    compute_source_digest,
)

type Node = dict[str, Any]
type Nodes = Mapping[str, Node]
"""Models, tests and sources of dbt's manifest, by unique id."""

PROJECT_DIRECTORY = CODE_ROOT / "dbt_project"

_YAML_SUFFIXES = (".yml", ".yaml")
_PROJECT_SUFFIXES = (".sql", ".py", ".md", *_YAML_SUFFIXES)
_DBT_OUTPUT_DIRECTORIES = ("target", "logs", "dbt_packages")
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# The values of these YAML keys affect neither a table's rows nor a data test's result.
_DOCUMENTATION_KEYS = {"description", "failure_unit", "failure_query", "remedy", "unit_tests"}


@dataclass(frozen=True)
class DbtProject:
    """The content of a project's `files` by relative path, and its `target` in profiles.yml."""

    files: Mapping[str, bytes]
    target: Literal["batch", "sandbox"]
    environment: tuple[tuple[str, str | None], ...] = ()
    """The environment variables that the files read, with their values."""

    @functools.cached_property
    def parse_key(self) -> str:
        """A fingerprint of the raw bytes. It changes whenever dbt's manifest can change."""
        return compute_fingerprint(
            {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()},
            self.environment,
            compute_code_hash(libraries=("dbt-core", "dbt-duckdb")),
        )

    def write_files(self, output_directory: Path) -> None:
        for name, content in self.files.items():
            path = output_directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def read_project_files(directory: Path) -> dict[str, bytes]:
    """Return the content of the SQL, Python, YAML and Markdown files under `directory`."""
    relative_paths = sorted(path.relative_to(directory) for path in directory.rglob("*"))
    return {
        path.as_posix(): (directory / path).read_bytes()
        for path in relative_paths
        if path.suffix in _PROJECT_SUFFIXES
        and path.parts[0] not in _DBT_OUTPUT_DIRECTORIES
        and not any(part.startswith(".") for part in path.parts)
        and (directory / path).is_file()
    }


def load_builtin_project() -> DbtProject:
    return DbtProject(read_project_files(PROJECT_DIRECTORY), "batch")


def compute_project_hash() -> str:
    """Return a fingerprint of the code that determines the built-in tables and test results."""
    project = load_builtin_project()
    return compute_fingerprint(
        compute_semantic_hash(PROJECT_DIRECTORY, tuple(project.files), project.parse_key),
        compute_code_hash(
            "ml/core/utci.py",
            "orchestration/warehouse/*.py",
            libraries=("dbt-core", "dbt-duckdb", "duckdb", "thermofeel"),
        ),
    )


@functools.cache
def compute_semantic_hash(directory: Path, file_names: tuple[str, ...], parse_key: str) -> str:
    """Hash `file_names` without comments, descriptions, unit tests and source column types.

    `parse_key` only invalidates this function's cache when the files' bytes change.
    """
    digests = {}
    for name in file_names:
        path = directory / name
        if path.suffix in _YAML_SUFFIXES:
            if properties := _remove_documentation(yaml.load(path.read_bytes(), _YAML_LOADER)):
                digests[name] = compute_fingerprint(properties)
        elif path.suffix != ".md":
            digests[name] = compute_source_digest(path)
    return compute_fingerprint(digests)


def _remove_documentation(value: Any, key_path: tuple[str, ...] = ()) -> Any:
    """Return the parsed YAML `value` at `key_path` without documentation and empty entries."""
    if isinstance(value, list):
        entries = (_remove_documentation(entry, key_path) for entry in value)
        return [entry for entry in entries if not isinstance(entry, dict) or [*entry] != ["name"]]
    if not isinstance(value, dict) or "arguments" in key_path:
        return value
    ignored_keys = _DOCUMENTATION_KEYS | ({"data_type"} if "sources" in key_path else set())
    children = {
        key: _remove_documentation(child, (*key_path, key))
        for key, child in value.items()
        if key not in ignored_keys and (key_path or key != "version")
    }
    if key_path and key_path[-1] in ("data_tests", "tests") and [*children.values()] == [{}]:
        return next(iter(children))  # `- unique: {description: ...}` is equivalent to `- unique`
    return {key: child for key, child in children.items() if child not in ([], {})}


def get_table_name(node: Node) -> str:
    """Return the qualified name of a model or source."""
    return f"{node['schema']}.{node.get('alias') or node['name']}"


def is_stored(node: Node) -> bool:
    """Return whether `node` is a built-in model whose rows are kept in the store."""
    return node["config"].get("materialized") == "parquet"


def is_partitioned(node: Node) -> bool:
    return is_stored(node) and bool(node["config"]["meta"].get("partitioned"))


def select_nodes(nodes: Nodes, resource_type: str, package_name: str | None = None) -> list[Node]:
    """Return the `nodes` of `resource_type`, optionally only those of `package_name`."""
    return [
        node
        for node in nodes.values()
        if node["resource_type"] == resource_type and package_name in (None, node["package_name"])
    ]


def list_parents(node: Node, nodes: Nodes) -> list[Node]:
    parent_ids = node.get("depends_on", {}).get("nodes", ())
    return [nodes[parent_id] for parent_id in parent_ids]


def find_ancestors(
    children: Iterable[Node],
    nodes: Nodes,
    follows_edge: Callable[[Node, Node], bool] = lambda child, parent: True,
) -> dict[str, Node]:
    """Return the ancestors of `children` along the edges that `follows_edge` accepts."""
    ancestors: dict[str, Node] = {}
    pending = list(children)
    while pending:
        child = pending.pop()
        for parent in list_parents(child, nodes):
            if parent["unique_id"] not in ancestors and follows_edge(child, parent):
                ancestors[parent["unique_id"]] = parent
                pending.append(parent)
    return ancestors


def build_selection_arguments(selected: Iterable[Node]) -> list[str]:
    """Return the dbt options that select exactly the `selected` nodes."""
    selectors = (
        f"fqn:{node['name']},package:{node['package_name']},resource_type:{node['resource_type']}"
        for node in selected
    )
    return ["--indirect-selection", "empty", "--select", *selectors]
