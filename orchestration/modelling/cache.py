"""The cache of fitted models in a study's store."""

from pathlib import Path

from meterhouse.ml.core.estimator import FitTask, SerializableModel
from meterhouse.orchestration.hashing import compute_fingerprint
from meterhouse.orchestration.storage.table_store import TableStore


class StoredModelCache:
    """Reuses one stage's fitted models while their training data, settings and code match."""

    def __init__(self, store: TableStore, stage_name: str, code_hash: str) -> None:
        self._store, self._stage_name, self._code_hash = store, stage_name, code_hash
        state = store.manifest.stages.get(stage_name)
        self._available = state.retained_models | state.models if state else {}
        self.study_models = (state.retained_models or state.models) if state else {}
        """The models last fitted with the study's own settings, not with overrides."""
        self.used_models: dict[str, str] = {}
        self.fitted_names: list[str] = []

    def find_previous_directory(self) -> Path | None:
        """Return the first of `study_models`. An earlier release may have written it."""
        return next((self._store.directory / name for name in self.study_models.values()), None)

    def load_or_fit[Model: SerializableModel](
        self, task: FitTask[Model], model_type: type[Model]
    ) -> Model:
        """Return the stored model for `task`, fitting and storing it first if there is none."""
        key = compute_fingerprint(task.name, task.cache_inputs, self._code_hash)
        if key not in self._available:
            directory = self._store.create_temporary_path()
            directory.mkdir()
            task.fit().save(directory)
            self._available[key] = self._store.add_file(directory, f"model-{self._stage_name}")
            self.fitted_names.append(task.name)
        self.used_models[key] = self._available[key]
        # A new model is reloaded too, so that this run and later ones predict identically.
        return model_type.load(self._store.directory / self._available[key])
