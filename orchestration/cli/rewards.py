"""`meterhouse tune` and `meterhouse whatif`: analyses of the rewards model."""

import json
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager

from meterhouse.ml.core.errors import UserError
from meterhouse.ml.core.parallel import use_executor
from meterhouse.ml.rewards.config import INSTALL_HINT, detect_fit_method
from meterhouse.ml.rewards.inputs import load_cluster_members, load_train_seasons
from meterhouse.orchestration.api import Study
from meterhouse.orchestration.cli.sql import print_rows
from meterhouse.orchestration.dataset import MeterDataset
from meterhouse.orchestration.defs import load_study_config
from meterhouse.orchestration.modelling.executors import ExecutorProvider
from meterhouse.orchestration.storage.locking import lock_study
from meterhouse.orchestration.storage.sql import connect_duckdb
from meterhouse.orchestration.storage.table_store import read_manifest


@contextmanager
def _open_dataset(study: Study, required_stage: str) -> Iterator[tuple[MeterDataset, Executor]]:
    """Lock `study`, and yield its dataset and executor. `required_stage` must be up to date."""
    with lock_study(study.paths):
        status = study.get_status()[required_stage]
        if status.is_stale:
            raise UserError(
                f"The {required_stage} stage is stale ({status.stale_reason}). "
                f"Run `meterhouse run --stage {required_stage}`.",
                code="stage_stale",
            )
        if status.status == "skipped":
            raise UserError(
                f"The {required_stage} stage was skipped: {status.note}.", code="upstream_skipped"
            )
        with (
            closing(ExecutorProvider(load_study_config(study.paths.study_file))) as executors,
            executors.open_executor() as executor,
        ):
            yield MeterDataset.from_study(study), executor


def print_tuned_settings(study: Study, trial_count: int) -> None:
    """Tune up to `trial_count` trials in total, and print the best `[rewards]` section as TOML."""
    if detect_fit_method() == "exact":
        raise UserError(
            f"tune searches the hyperparameters of adversarial training. {INSTALL_HINT}",
            code="missing_extra",
        )
    with _open_dataset(study, "clusters") as (dataset, executor), use_executor(executor):
        from meterhouse.ml.rewards.tuning import tune_hyperparameters

        result = tune_hyperparameters(
            load_train_seasons(dataset)[0],
            load_cluster_members(dataset),
            dataset.settings["rewards"],
            study.paths.store_directory / "tuning.log",
            trial_count,
        )
    print(
        f"# After {result.trial_count} trials, on a new holdout split (lower is better):\n"
        f"# Combined Metric {result.best_metric:.4f}, against {result.current_metric:.4f} now."
    )
    if result.best_metric < result.current_metric:
        lines = (f"{key} = {json.dumps(value)}" for key, value in result.best_parameters.items())
        print("[rewards]", *lines, sep="\n")
    else:
        print("# Keep the current settings.")


def print_warming_scenario(study: Study, warming_c: float) -> None:
    """Print `RewardEstimator.predict_warming` for the stored models of `study`."""
    with _open_dataset(study, "rewards") as (dataset, executor):
        from meterhouse.ml.rewards.estimator import RewardEstimator

        model_names = read_manifest(study.paths).stages["rewards"].models.values()
        estimator = RewardEstimator.from_season_directories(
            study.paths.store_directory / name for name in model_names
        )
        rows = estimator.predict_warming(dataset, warming_c, executor=executor)
    with connect_duckdb(":memory:") as database:
        print_rows(database.from_arrow(rows.to_arrow()))
