"""An inferred source config with observations and warnings, rendered as valid TOML."""

import re
import textwrap
from dataclasses import dataclass, field
from typing import Any

LINE_WIDTH = 96


@dataclass
class InferredConfig:
    """A block of study.toml under construction. `str()` renders it."""

    source_name: str = "readings"
    observations: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)

    def add_observation(self, text: str) -> None:
        """Add a comment about the file, above the block."""
        self.observations.append(text)

    def set_option(self, key: str, value: Any, warning: str = "") -> None:
        """Set `key`. A `warning` tells the user that `value` is only the most likely one."""
        if warning:
            self.add_warning(warning)
        self.options[key] = value
        self.lines.append(f"{key} = {_format_toml_value(value)}")

    def add_warning(self, warning: str) -> None:
        """Add a CHECK comment to the block."""
        self.lines += _format_comment(f"CHECK: {warning}")

    def add_choice(self, key: str, candidates: list[Any], warning: str) -> None:
        """Add `warning` and one commented-out line for each candidate value of `key`."""
        self.add_warning(warning)
        self.lines += [f"# {key} = {_format_toml_value(value)}" for value in candidates]

    def __str__(self) -> str:
        comments = [line for text in self.observations for line in _format_comment(text)]
        return "\n".join([*comments, "", f"[[{self.source_name}]]", *self.lines])


def format_names(names: list[str], max_count: int = 8) -> str:
    """Return up to `max_count` of `names`, quoted, and the number of those omitted."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(f'"{name[:60]}"' for name in names[:max_count]) + suffix


def _escape_unprintable(text: str) -> str:
    """Escape newlines and terminal control characters, which may come from the input file."""
    return "".join(
        character if character.isprintable() else f"\\U{ord(character):08X}" for character in text
    )


def _format_comment(text: str) -> list[str]:
    return textwrap.wrap(
        _escape_unprintable(text),
        LINE_WIDTH,
        initial_indent="# ",
        subsequent_indent="#   ",
        break_on_hyphens=False,
    )


def _format_toml_value(value: Any) -> str:
    match value:
        case bool():
            return str(value).lower()
        case str():
            return '"' + _escape_unprintable(re.sub(r'["\\]', r"\\\g<0>", value)) + '"'
        case list():
            return f"[{', '.join(map(_format_toml_value, value))}]"
        case dict():
            pairs = (
                f"{key if re.fullmatch('[A-Za-z_]+', key) else _format_toml_value(key)} = "
                f"{_format_toml_value(item)}"
                for key, item in value.items()
            )
            return f"{{ {', '.join(pairs)} }}"
    return str(value)
