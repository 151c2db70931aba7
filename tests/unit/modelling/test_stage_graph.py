"""Ordering, selection, skipping and staleness, all derived from the stages' declared inputs."""

import random
from dataclasses import replace

import polars as pl
import pytest

from meterhouse.ml.core.config import Config
from meterhouse.ml.core.errors import MissingInputError
from meterhouse.ml.core.results import ModelResult, TableSchema
from meterhouse.orchestration.config.schema import build_study_schema
from meterhouse.orchestration.defs import load_stage_graph
from meterhouse.orchestration.modelling.executors import ExecutorProvider
from meterhouse.orchestration.modelling.graph import StageGraph
from meterhouse.orchestration.modelling.stage import UndeclaredInputError, model_stage
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.table_store import open_store
from tests.support.studies import expect_error

STAGE_NAMES = ("first", "second", "third")


class OffsetConfig(Config):
    offset: int = 1
    unused: int = 0


def create_stage(name, input_names=(), read_names=None, **options):
    """Return a stage whose one value is the sum of its inputs and its `offset`."""
    table = TableSchema(name, "One row.", {"value": (pl.Int64, "The sum.")})

    def add_offset(context, config: OffsetConfig):
        if config.offset < 0:
            raise MissingInputError("add an offset", code="missing_section")
        frames = [
            context.dataset.read_table(f"results.{name}") for name in read_names or input_names
        ]
        total = config.offset + sum(frame["value"].sum() for frame in frames)
        return ModelResult({name: pl.DataFrame({"value": [total]})})

    add_offset.__name__ = name
    # The code hash covers the function's module and the config's package.
    add_offset.__module__ = "meterhouse.orchestration.defs.cooling"
    inputs = [f"results.{name}" for name in input_names]
    return model_stage(inputs=inputs, outputs=[table], **options)(add_offset)


OffsetConfig.__module__ = "meterhouse.ml.core.config"
CHAIN = StageGraph(
    [create_stage("third", ["second"]), create_stage("first"), create_stage("second", ["first"])]
)


def create_config(**sections):
    schema = build_study_schema(dict.fromkeys(STAGE_NAMES, OffsetConfig))
    return schema.model_validate({"timezone": "UTC", "readings": [{"path": "r"}], **sections})


def materialize(store, config, *stages):
    for stage in stages:
        stage.materialize(store, config, ExecutorProvider(config))


def list_stale_reasons(store, config):
    return [
        status.stale_reason for status in CHAIN.compute_statuses(store.manifest, config).values()
    ]


@pytest.fixture
def store(tmp_path):
    with open_store(StudyPaths(tmp_path)) as store:
        materialize(store, create_config(), *CHAIN)
        yield store


def test_built_in_graph_derives_from_inputs(tmp_path):
    graph = load_stage_graph(StudyPaths(tmp_path))
    order = ["warehouse", "cooling", "clusters", "rewards", "counterfactual", "severity"]
    assert list(graph.stages) == order
    assert graph.select_with_upstream(["rewards"]) == set(order[:4])
    assert graph.select_with_upstream(["severity"]) == set(order) - {"rewards"}
    assert graph.select_with_upstream(["report"]) == {*order, "report"}
    with expect_error("unknown_stage", "Choose from warehouse, cooling"):
        graph.select_with_upstream(["cluster"])


def test_changed_setting_makes_the_stage_and_its_descendants_stale(store):
    assert list_stale_reasons(store, create_config()) == [None, None, None]
    changed = create_config(second={"offset": 5})
    assert list_stale_reasons(store, changed) == [None, "settings changed", "second is stale"]


def test_cache_key_hashes_upstream_outputs_not_settings(store):
    same_output = create_config(first={"unused": 9})
    materialize(store, same_output, CHAIN.stages["first"])
    assert list_stale_reasons(store, same_output) == [None, None, None]

    other_output = create_config(first={"offset": 9})
    materialize(store, other_output, CHAIN.stages["first"])
    assert list_stale_reasons(store, other_output) == [None, "data changed", "second is stale"]


def test_stage_that_is_not_stale_has_the_value_of_a_full_run(store):
    rng = random.Random(0)
    for _ in range(40):
        trial, study = ({name: {"offset": rng.randrange(2)} for name in STAGE_NAMES} for _ in "ab")
        materialize(store, create_config(**trial), rng.choice(list(CHAIN)))
        expected = 0
        for name, reason in zip(
            STAGE_NAMES, list_stale_reasons(store, create_config(**study)), strict=True
        ):
            expected += study[name]["offset"]
            assert reason or store.read_table(f"results.{name}").item() == expected


def test_reading_an_undeclared_table_raises(store):
    with pytest.raises(UndeclaredInputError, match=r"results\.first"):
        materialize(store, create_config(), create_stage("third", ["second"], read_names=["first"]))


def test_skip_propagates_through_required_inputs_only(store):
    config = create_config(first={"offset": -1})
    materialize(store, config, *CHAIN)
    states = store.manifest.stages.values()
    assert {(state.status, state.note) for state in states} == {("skipped", "add an offset")}

    optional = create_stage("second", read_names=["first"], optional_inputs=["results.first"])
    materialize(store, config, optional)
    assert store.read_table("results.second").item() == 1


def test_description_is_updated_without_recomputing(store):
    stage = CHAIN.stages["first"]
    files = store.manifest.list_table_files("results.first")
    edited = replace(stage, outputs=[replace(stage.outputs[0], description="Edited text.")])
    edited.update_descriptions(store)
    table = store.manifest.get_tables()["results.first"]
    assert (table.description, table.files) == ("Edited text.", files)
    assert list_stale_reasons(store, create_config()) == [None, None, None]
