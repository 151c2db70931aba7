"""The hyperparameter search and its journal."""

import numpy as np
import optuna
import polars as pl
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from benchmarks.datasets.reward_scenarios import FAST_CONFIG, assign_single_cluster
from meterhouse.ml.core.errors import InsufficientDataError
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.panels import Panel
from meterhouse.ml.rewards.tuning import compute_study_name, tune_hyperparameters
from tests.support.studies import expect_error


def read_trials(journal_path):
    """Return the (parameters, value) pairs of each study in the journal."""
    storage = JournalStorage(JournalFileBackend(str(journal_path)))
    studies = (
        optuna.load_study(study_name=name, storage=storage)
        for name in optuna.get_all_study_names(storage)
    )
    return [[(trial.params, trial.value) for trial in study.trials] for study in studies]


@pytest.mark.slow
def test_resumed_search_equals_uninterrupted_search(small_season, tmp_path):
    members = assign_single_cluster(small_season.households)
    complete_journal, resumed_journal = tmp_path / "complete.log", tmp_path / "resumed.log"
    expected = tune_hyperparameters(small_season, members, FAST_CONFIG, complete_journal, 3)
    tune_hyperparameters(small_season, members, FAST_CONFIG, resumed_journal, 1)
    assert tune_hyperparameters(small_season, members, FAST_CONFIG, resumed_journal, 3) == expected
    assert read_trials(resumed_journal) == read_trials(complete_journal)
    best_parameters, _ = min(read_trials(complete_journal)[0], key=lambda trial: trial[1])
    assert expected.best_parameters == best_parameters
    RewardConfig(**expected.best_parameters)

    tune_hyperparameters(small_season, members.head(20), FAST_CONFIG, resumed_journal, 1)
    assert [len(trials) for trials in read_trials(resumed_journal)] == [3, 1]


def test_study_name_matches_existing_journals():
    weather = pl.DataFrame({"utci_c": [30.5, 21.25]})
    kw = np.arange(6, dtype=np.float32).reshape(2, 3)
    panel = Panel(households=pl.DataFrame(), times=pl.DataFrame(), kw=kw, weather=weather)
    assert compute_study_name([panel], RewardConfig()) == "c3737a7ed2374d29"


def test_tuning_rejects_too_few_households(small_season, tmp_path):
    members = assign_single_cluster(small_season.households.head(3))
    with expect_error("too_few_households", "No cluster has 8 households") as exc_info:
        tune_hyperparameters(small_season, members, FAST_CONFIG, tmp_path / "tuning.log", 1)
    assert isinstance(exc_info.value, InsufficientDataError)
