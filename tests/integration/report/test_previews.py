import base64
import io
import re

import pytest
from matplotlib.image import imread

from meterhouse.orchestration.report.previews import render_preview
from tests.unit.report.synthetic_warehouse import (
    MODEL_STAGES,
    TABLES_BY_STAGE,
    Area,
    SyntheticWarehouse,
)


@pytest.mark.parametrize("stage_name", MODEL_STAGES)
def test_preview_is_a_small_png_for_one_of_the_stage_tables(stage_name):
    tables = SyntheticWarehouse([Area("north", 30)], [(20, 10)], phase="$\\no{$").tables
    table_name, markdown = render_preview(stage_name, tables.__getitem__)
    assert table_name in {schema.qualified_name for schema in TABLES_BY_STAGE[stage_name]}
    image = base64.b64decode(re.fullmatch(r"!\[.*\]\(data:image/png;base64,(.*)\)", markdown)[1])
    assert len(image) < 60_000
    red, _, blue, _ = imread(io.BytesIO(image)).T
    assert (blue - red > 0.4).any()  # some pixels have the first palette colour


@pytest.mark.parametrize("stage_name", ["warehouse", "user_models", *MODEL_STAGES])
def test_preview_is_none_for_empty_tables_and_unknown_stages(stage_name):
    assert render_preview(stage_name, SyntheticWarehouse().tables.__getitem__) is None
