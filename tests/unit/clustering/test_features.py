import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meterhouse.ml.clustering.features import (
    PAPER_VARIANCE_SHARES,
    ScaledFeatures,
    Scaler,
    compute_variable_weights,
    compute_variance_shares,
    select_relevant_variables,
)
from meterhouse.ml.clustering.inputs import impute_gaps
from tests.unit.clustering.factories import generate_noise


def test_imputation_recovers_additive_row_and_time_effects():
    row_effects = np.tile(generate_noise(200), 20)
    expected = (row_effects + np.repeat(np.linspace(-1, 1, 20), 6)).astype(np.float32)
    values = expected.copy()
    values[0, 60:] = values[1, 7::5] = np.nan
    impute_gaps(values, np.arange(200))
    np.testing.assert_allclose(values, expected, atol=0.01)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(0, 50))
def test_variable_share_is_capped_and_four_variables_give_paper_shares(variable_count):
    shares = compute_variance_shares(variable_count)
    assert sum(shares.values()) == pytest.approx(1)
    assert shares["static"] <= variable_count / 8
    assert variable_count < 4 or shares == PAPER_VARIANCE_SHARES | {"summary": 0}


def test_only_correlated_variables_are_selected_with_all_their_brackets():
    targets, static = generate_noise(300, 8), generate_noise(300, 5, seed=1)
    static[:, 0] += targets[:, 3]
    static[::3, 0] = static[:, 3] = np.nan
    static[:, 4] = 7
    names = ["income_share:low", "income_share:high", "gvi", "absent", "constant"]
    is_selected = select_relevant_variables(static, names, targets)
    assert is_selected.tolist() == [True, True, False, False, False]


def test_embedding_has_half_of_the_variance_in_both_spaces():
    names = ["gvi", "income_share:low", "income_share:high", "constant", "absent"]
    static = np.column_stack(
        [generate_noise(200, 3) * [1, 50, 900], np.full(200, 0.1), np.full(200, np.nan)]
    )
    static = Scaler.fit(static, compute_variable_weights(names)).transform(static)
    assert static.var(axis=0) == pytest.approx([0.5, 0.25, 0.25, 0, 0])
    embedding = Scaler.fit(generate_noise(200, 48)).transform(generate_noise(200, 48))
    features = ScaledFeatures(
        dynamic=embedding,
        static=static,
        timing=embedding,
        summary=embedding,
        static_variable_count=2,
        variance_shares=PAPER_VARIANCE_SHARES,
    )
    for points in (features.build_cluster_space(), features.build_subcluster_space()):
        assert points.var(axis=0)[:48].sum() == pytest.approx(points.var(axis=0).sum() / 2)
