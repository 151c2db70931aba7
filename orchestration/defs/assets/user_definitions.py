"""Loading of the Dagster definitions in a study's own definitions.py."""

import sys
import traceback
import types
from pathlib import Path

import dagster as dg

from meterhouse.ml.core.errors import UserError

MODULE_NAME = "meterhouse_study_definitions"


def load_user_definitions(definitions_file: Path) -> dg.Definitions:
    """Return the module's `defs` if it has one, or else its top-level assets and asset checks."""
    module = sys.modules[MODULE_NAME] = types.ModuleType(MODULE_NAME)
    module.__file__ = str(definitions_file)
    try:
        # Compiled directly, because cached bytecode can miss an edit within the same second.
        exec(compile(definitions_file.read_bytes(), definitions_file, "exec"), vars(module))
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        details = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        raise UserError(
            f"{definitions_file} could not be imported:\n{details}", code="invalid_definitions"
        ) from None
    if isinstance(definitions := vars(module).get("defs"), dg.Definitions):
        return definitions
    return dg.Definitions(
        assets=dg.load_assets_from_modules([module], include_specs=True),
        asset_checks=dg.load_asset_checks_from_modules([module]),
    )
