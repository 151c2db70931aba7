import pytest

from meterhouse.orchestration.report.figures.checks import split_description


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("unique meters meter id", ("Unique meters meter id.", "")),
        (
            "Overlap is 0.6 or more.\nSee results.cluster_profiles. Lower `count`.",
            ("Overlap is 0.6 or more.", "See results.cluster_profiles. Lower count."),
        ),
        (
            "Units are known, e.g. kWh. results.checks has the count.",
            ("Units are known, e.g. kWh.", "results.checks has the count."),
        ),
    ],
)
def test_description_is_split_after_its_first_sentence(description, expected):
    assert split_description(description) == expected
