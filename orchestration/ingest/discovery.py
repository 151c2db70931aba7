"""Matching of a source config's `path` pattern, a glob with optional id placeholders."""

import glob
import re
from pathlib import Path

from meterhouse.ml.core.errors import UserError

PLACEHOLDER = re.compile(r"\{(meter_id|area_id)\}")
_LAZY_GROUP, _GREEDY_GROUP = "([^/]+?)", "([^/]+)"
_GLOB_TOKEN = re.compile(r"\*\*/|\*\*|\*|\?|\[!?[^\]/]+\]|\{(?:meter_id|area_id)\}|.", re.DOTALL)
_WILDCARD_REGEXES = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def match_path(pattern: str, path: str) -> dict[str, str] | None:
    """Return the values of the placeholders in `pattern`, or None if `path` does not match.

    The file extension is matched case-insensitively.
    """
    stem, dot, extension = Path(pattern).as_posix().rpartition(".")
    regex = f"{_translate_glob(stem)}(?i:{_translate_glob(dot + extension)})"
    match = re.fullmatch(regex, path, re.DOTALL)
    if match is None:
        return None
    greedy_match = re.fullmatch(regex.replace(_LAZY_GROUP, _GREEDY_GROUP), path, re.DOTALL)
    if greedy_match and greedy_match.groups() != match.groups():
        raise UserError(
            f'{path}: the id in "{pattern}" could be {match[1]} or {greedy_match[1]}. '
            "Make the pattern more specific, with ? for each character that varies.",
            code="ambiguous_path",
        )
    return dict(zip(PLACEHOLDER.findall(pattern), match.groups(), strict=True))


def _translate_glob(pattern: str) -> str:
    return "".join(map(_translate_token, _GLOB_TOKEN.findall(pattern)))


def _translate_token(token: str) -> str:
    if PLACEHOLDER.fullmatch(token):
        return _LAZY_GROUP
    if len(token) > 2 and token.startswith("["):
        # "[1]" may be a character class, or literal text in a directory name.
        members = re.sub(r"[\\\[^]", r"\\\g<0>", token[1:-1].removeprefix("!"))
        return f"(?:{re.escape(token)}|[{'^' * token.startswith('[!')}{members}])"
    return _WILDCARD_REGEXES.get(token, re.escape(token))


def find_files(pattern: str, root_directory: Path) -> list[str]:
    """Return the sorted matches of `pattern`: absolute if it is, else from `root_directory`."""
    glob_pattern = PLACEHOLDER.sub("*", Path(pattern).as_posix())
    for candidate in (glob_pattern.replace("[", "[[]"), glob_pattern):
        case_insensitive = re.sub(r"\.\w+$", _build_case_insensitive_glob, candidate)
        matches = glob.glob(case_insensitive, root_dir=root_directory, recursive=True)  # noqa: PTH207
        # Excel creates a "~$" lock file beside each open workbook.
        files = [
            path.as_posix()
            for path in map(Path, matches)
            if (root_directory / path).is_file() and not path.name.startswith("~$")
        ]
        if files:
            return sorted(files)
    return []


def _build_case_insensitive_glob(match: re.Match[str]) -> str:
    return re.sub("[a-zA-Z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", match[0])
