"""The contracts reader."""

from datetime import date

import pytest

from tests.support.studies import expect_error
from tests.unit.ingest.helpers import ingest_file

HEADER = "meter_id,start,end,component,price_per_kwh,index\n"


def test_component_columns_are_summed_and_end_dates_determine_date_order(tmp_path):
    content = """meter_id,start,end,energy,losses
a,01/02/2021,31/12/2021,100,10
a,01/01/2022,31/12/9999,200,
"""
    options = 'components = ["energy", "losses"]\nper = "MWh"'
    rows = ingest_file(tmp_path, "contracts", content, options)
    assert rows["first_day", "last_day", "price_per_kwh"].rows() == [
        (date(2021, 2, 1), date(2021, 12, 31), pytest.approx(0.11)),
        (date(2022, 1, 1), None, pytest.approx(0.2)),
    ]


@pytest.mark.parametrize(
    ("lines", "code", "message"),
    [
        (
            "a,2021-02-01,2021-01-01,,1,",
            "invalid_value",
            "line 2: the contract ends on 2021-01-01, before",
        ),
        (
            "a,2021-02-01,,,1,\na,2021-02-01,,,2,",
            "conflicting_rows",
            "line 3: an earlier line has a different value",
        ),
        (
            "a,2021-02-01,,x,1,\na,2021-02-01,2021-03-01,y,2,",
            "conflicting_rows",
            "line 3: an earlier line has a different end",
        ),
        ("a,2021-02-01,,x,1,pun\na,2021-02-01,,y,2,psv", "conflicting_rows", "more than one index"),
        ("a,2021-02-01,,,,", "missing_column", "no price_per_kwh or index"),
    ],
)
def test_invalid_contract_is_rejected(tmp_path, lines, code, message):
    with expect_error(code, message):
        ingest_file(tmp_path, "contracts", HEADER + lines)
