from datetime import date

from benchmarks.datasets.severity_scenarios import compute_mean_error, load_cambridge_scenario
from meterhouse.ml.severity import tables
from tests.support.studies import requires_real_data

pytestmark = requires_real_data

TRAIN_END, HOLDOUT_END = date(2020, 10, 31), date(2021, 12, 31)


def test_default_learner_outperforms_alternatives_after_first_wave():
    scenario = load_cambridge_scenario()
    result = scenario.truncate_labels(TRAIN_END).fit_and_evaluate()
    assert result.checks[tables.BEATS_CONTROLS.code].passed
    mean_error = compute_mean_error(scenario.join_holdout_labels(result, TRAIN_END))
    for model_name in ("stack", "constant", "calendar"):
        predictions = scenario.predict_forward(model_name, TRAIN_END, HOLDOUT_END)
        assert mean_error < 0.9 * compute_mean_error(predictions)


def test_first_episode_starts_with_first_lockdown():
    scenario = load_cambridge_scenario(baseline_end=date(2018, 12, 31), end_date=TRAIN_END)
    episodes = scenario.fit_and_evaluate().tables[tables.EPISODES.name]
    assert date(2020, 3, 16) <= episodes["start_date"].min() <= date(2020, 3, 26)
