"""The base class of all configuration, and validation errors that name the key and the fix."""

import difflib
import typing
from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from meterhouse.ml.core.errors import UserError

type KeyPath = tuple[int | str, ...]


class Config(BaseModel):
    """Immutable settings that reject unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse_values(cls, values: Mapping[str, Any], origin: str) -> Self:
        """Validate `values`, or raise a UserError that names `origin` and each invalid key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # A list whose only item is invalid is also reported as too short, which misleads.
            lines = [
                f"  {_format_key_path(detail['loc'])}: {_describe_error(detail, cls)}"
                for detail in error.errors()
                if detail["type"] != "too_short" or not detail["input"]
            ]
            message = "\n".join([f"{origin} is invalid:", *lines])
            raise UserError(message, code="invalid_config") from None


def _format_key_path(key_path: KeyPath) -> str:
    parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in key_path)
    return "".join(parts).lstrip(".") or "settings"


def _describe_error(detail: ErrorDetails, root_type: type[BaseModel]) -> str:
    key_path, error_type = detail["loc"], detail["type"]
    key = key_path[-1] if key_path else ""
    parent_fields = _find_section_type(root_type, key_path[:-1]).model_fields
    if error_type == "extra_forbidden":
        if len(key_path) > 1 and key in root_type.model_fields:
            return "belongs at the top of the file, before the first [section]"
        if matches := difflib.get_close_matches(str(key).lower(), parent_fields, 1):
            return f"is not a setting. Did you mean {matches[0]}?"
        return f"is not a setting. Choose from {', '.join(parent_fields)}"
    field = parent_fields.get(str(key))
    if error_type == "missing" and isinstance(key, str):
        return f"is missing. Add {field.examples[0] if field and field.examples else 'it'}"
    if error_type == "value_error":
        return str(detail["ctx"]["error"])
    if error_type == "tuple_type" and field and any(_iterate_model_types(field.annotation)):
        return f"must be a block in double brackets: [[{_format_key_path(key_path)}]]"
    if error_type.startswith(("date", "missing")) or {"seasons", "phases"} & set(key_path):
        return "write the first and last day, without quotes: [2021-05-01, 2021-07-31]"
    return f"{detail['msg'].replace('Input should', 'should')}, not {detail['input']!r}"


def _find_section_type(section_type: type[BaseModel], key_path: KeyPath) -> type[BaseModel]:
    for key in key_path:
        if field := section_type.model_fields.get(str(key)):
            section_type = next(_iterate_model_types(field.annotation), section_type)
    return section_type


def _iterate_model_types(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _iterate_model_types(argument)
