"""Synthetic published tables with the real schemas, built without fitting a model."""

from dataclasses import dataclass
from datetime import date, datetime

import polars as pl

from meterhouse.ml.clustering.tables import CHECKS as CLUSTER_CHECKS
from meterhouse.ml.clustering.tables import TABLES as CLUSTER_TABLES
from meterhouse.ml.counterfactual.tables import CHECKS as COUNTERFACTUAL_CHECKS
from meterhouse.ml.counterfactual.tables import TABLES as COUNTERFACTUAL_TABLES
from meterhouse.ml.rewards.tables import CHECKS as REWARD_CHECKS
from meterhouse.ml.rewards.tables import TABLES as REWARD_TABLES
from meterhouse.ml.severity.tables import CHECKS as SEVERITY_CHECKS
from meterhouse.ml.severity.tables import TABLES as SEVERITY_TABLES
from meterhouse.ml.thermal.tables import CHECKS as COOLING_CHECKS
from meterhouse.ml.thermal.tables import TABLES as COOLING_TABLES
from meterhouse.orchestration.defs import get_study_schema
from meterhouse.orchestration.publishing import run_metadata

TABLES_BY_STAGE = {
    "cooling": COOLING_TABLES,
    "clusters": CLUSTER_TABLES,
    "rewards": REWARD_TABLES,
    "counterfactual": COUNTERFACTUAL_TABLES,
    "severity": SEVERITY_TABLES,
}
CHECKS_BY_STAGE = {
    "cooling": COOLING_CHECKS,
    "clusters": CLUSTER_CHECKS,
    "rewards": REWARD_CHECKS,
    "counterfactual": COUNTERFACTUAL_CHECKS,
    "severity": SEVERITY_CHECKS,
}
MODEL_STAGES = list(TABLES_BY_STAGE)
SCHEMAS = {
    schema.name: schema
    for schemas in [(run_metadata.STAGES, run_metadata.CHECKS), *TABLES_BY_STAGE.values()]
    for schema in schemas
}
SEASONS = {
    "summer_2021": (date(2021, 5, 1), date(2021, 7, 31)),
    "summer_2022": (date(2022, 5, 1), date(2022, 7, 31)),
}
PHASE_DATES = (date(2020, 3, 10), date(2020, 4, 20))
FINISHED_AT = datetime(2024, 3, 5)


@dataclass(frozen=True)
class Area:
    name: str
    meters: int
    change_pct: float = 10.0
    building_class: str = "residential"
    is_household: bool = True
    daily_kwh: float = 10.0
    first_meter_id: str | None = None


def build_config(phase="lockdown", **overrides):
    return get_study_schema().model_validate(
        {
            "timezone": "Europe/Rome",
            "readings": [{"path": "*.csv"}],
            "seasons": SEASONS,
            "counterfactual": {
                "baseline": (date(2019, 1, 1), date(2019, 12, 31)),
                "phases": {phase: PHASE_DATES},
            },
            **overrides,
        }
    )


def cross_join(frame, **columns):
    """Return the Cartesian product of `frame` and the values of each of `columns`."""
    for name, values in columns.items():
        frame = frame.join(pl.DataFrame({name: values}), how="cross")
    return frame


def build_estimate(column, value, half_width):
    """Return expressions for `column` and its confidence bounds."""
    value = value if isinstance(value, pl.Expr) else pl.lit(value)
    return {
        column: value,
        f"{column}_low": value - half_width,
        f"{column}_high": value + half_width,
    }


def conform_to_schema(table_name, frame):
    """Add the columns that `frame` lacks: true for is_reliable, and NULL for the others."""
    schema = SCHEMAS[table_name]
    defaults = {
        column: pl.lit(True if column == "is_reliable" else None)
        for column in schema.columns
        if column not in frame.columns
    }
    return (
        schema.conform(frame.with_columns(**defaults)) if len(frame) else schema.schema.to_frame()
    )


def _build_meters(areas):
    meters = (
        pl.DataFrame([vars(area) for area in areas], schema_overrides={"first_meter_id": pl.String})
        .with_columns(index_in_area=pl.int_ranges("meters"))
        .explode("index_in_area")
        .with_row_index()
    )
    return meters.select(
        "building_class",
        "is_household",
        meter_id=pl.coalesce(
            pl.when(index_in_area=0).then("first_meter_id"),
            pl.format("POD{}", 7_000_000 + pl.col("index")),
        ),
        area_id="name",
        building_type=pl.lit(None, pl.String),
        occupants=pl.lit(None, pl.Float64),
    )


def _add_change_columns(rows, day_count):
    expected = pl.col("daily_kwh") * pl.col("meters") * day_count
    change_pct = pl.col("change_pct")
    return rows.with_columns(
        days=day_count,
        expected_total=expected,
        observed_total=expected * (1 + change_pct / 100),
        **build_estimate("change_total", expected * change_pct / 100, expected * 0.02),
        **build_estimate("change_pct", change_pct, 2),
    )


def _build_counterfactual_tables(areas, categories, phase, dates):
    aggregations = [pl.sum("meters"), pl.mean("change_pct", "daily_kwh")]
    totals = [areas.group_by("building_class").agg(aggregations)]
    if len(categories) > 1:
        totals.append(areas.select(*aggregations, building_class=pl.lit("all")))
    totals = pl.concat(totals, how="diagonal").with_columns(scope=pl.lit("study"))
    series = pl.concat(
        [totals.with_columns(scope_id="scope"), areas.with_columns(scope=pl.lit("area"))],
        how="diagonal",
    ).with_columns(commodity=pl.lit("electricity"))
    study_series = series.filter(scope="study")
    periods = cross_join(series, period=[phase, *dates.dt.strftime("%Y-%m").unique()]).with_columns(
        period_kind=pl.when(period=phase).then(pl.lit("phase")).otherwise(pl.lit("month"))
    )
    weeks = cross_join(series, week_start=dates.dt.truncate("1w").unique())
    period_hours = cross_join(periods.filter(scope="study"), local_hour=range(24))
    hours = cross_join(study_series, local_date=dates, local_hour=range(24))
    return {
        "counterfactual_series": series.with_columns(grain=pl.lit("hourly"), is_fitted=True),
        "impacts": _add_change_columns(periods, 30),
        "impacts_daily": _add_change_columns(cross_join(study_series, local_date=dates), 1),
        "impacts_weekly": _add_change_columns(weeks, 7),
        "impacts_by_hour": _add_change_columns(period_hours, 1),
        "counterfactual_hourly": hours.with_columns(
            expected=pl.col("daily_kwh") / 24,
            observed=pl.col("daily_kwh") / 24 * (1 + pl.col("change_pct") / 100),
        ),
        "impacts_equity": cross_join(categories, period=[phase], variable=["svi"]).with_columns(
            areas=len(areas), q_value=0.01, r_squared=0.8, **build_estimate("slope_per_sd", 3.0, 1)
        ),
    }


def _build_severity_tables(areas, categories, dates):
    area_ids = areas.select(area_id="scope_id").unique()
    is_in_phase = pl.col("date").is_between(*PHASE_DATES)
    scores = pl.DataFrame({"model": ["ordinal", "constant"], "is_published": [True, False]})
    return {
        "severity_daily": cross_join(area_ids, date=dates).with_columns(
            label_level=4 * is_in_phase,
            basis=pl.lit("own_labels"),
            predicted_level=3 * is_in_phase,
            predicted_level_low=2 * is_in_phase,
            predicted_level_high=3 * is_in_phase + 1,
        ),
        "severity_episodes": area_ids.with_columns(
            start_date=PHASE_DATES[0],
            peak_date=date(2020, 4, 1),
            end_date=PHASE_DATES[1],
            peak_level=3,
        ),
        "severity_scores": scores.with_columns(
            split=pl.lit("forward"),
            confusion_matrix=pl.lit([[9, 1, 0, 0, 0, 0]] * 6),
            **build_estimate("mean_error", pl.when("is_published").then(0.4).otherwise(0.9), 0.1),
        ),
        "severity_patterns": cross_join(
            categories, level=[0, 4], local_hour=range(24)
        ).with_columns(
            per=pl.lit("meter"),
            mean_use=pl.col("local_hour") / 24,
            sd_use=0.1,
            change_pct=3 * pl.col("level"),
            hour_group=pl.when(pl.col("local_hour") > 16)
            .then(pl.lit("peak"))
            .otherwise(pl.lit("low")),
        ),
        "severity_actions": cross_join(
            categories, level=[0], hour_group=["peak"], side=["supply"], action=["Hold a reserve."]
        ).with_columns(local_hours=pl.lit([7, 17, 18])),
    }


def _build_area_tables(areas, phase, end_date):
    areas = pl.DataFrame([vars(area) for area in areas]).rename({"name": "scope_id"})
    categories = areas.select("building_class", commodity=pl.lit("electricity")).unique()
    dates = pl.date_range(date(2020, 1, 1), end_date, eager=True)
    return {
        **_build_counterfactual_tables(areas, categories, phase, dates),
        **_build_severity_tables(areas, categories, dates),
    }


def _build_household_tables(clusters):
    groups = pl.DataFrame(
        [
            (cluster_id, subcluster_id, size)
            for cluster_id, sizes in enumerate(clusters, 1)
            for subcluster_id, size in [(None, sum(sizes)), *enumerate(sizes, 1)]
        ],
        ["cluster_id", "subcluster_id", "homes"],
        orient="row",
    )
    fits = cross_join(groups, season=list(SEASONS)).with_columns(status=pl.lit("ok"))
    is_later_season = pl.col("season") == "summer_2022"
    response_kw = 0.4 - 0.15 * is_later_season
    curve_kw = 0.3 + response_kw * (pl.col("utci_c") - 22).clip(0) / 10
    comparison = {"reference_season": pl.lit("summer_2021"), "mild_utci_c": 22, "hot_utci_c": 32}
    household_count = sum(map(sum, clusters))
    return {
        "cooling_seasons": pl.DataFrame({"season": list(SEASONS)}).with_columns(
            homes=household_count,
            judged_homes=household_count,
            cooling_homes=household_count // 2,
            ac_share=0.5,
            threshold_c=21.7,
        ),
        "cluster_profiles": groups.with_columns(
            name=pl.format("group of {} homes", "homes"), newcomers=0
        ),
        "cluster_variables": cross_join(groups, variable=["daily_kwh"]).with_columns(
            mean=9.0, p10=5.0, p25=7.0, p50=9.0, p75=11.0, p90=13.0
        ),
        "cluster_shapes": cross_join(fits, block=range(6)).with_columns(
            **build_estimate("kw", 0.3 + pl.col("block") / 10, 0.05)
        ),
        "reward_fits": fits,
        "reward_curves": cross_join(fits, utci_c=range(10, 40)).with_columns(
            empirical_kw=curve_kw,
            empirical_kw_se=0.02,
            observations=100,
            basis=pl.lit("computed with reference wind"),
            **build_estimate("optimal_kw", curve_kw, 0.05),
        ),
        "heat_responses": fits.with_columns(
            **comparison,
            **build_estimate("response_kw", response_kw, 0.05),
            **build_estimate("change_kw", pl.when(is_later_season).then(-0.15), 0.04),
        ),
        "behaviour_shifts": fits.filter(is_later_season).with_columns(
            **comparison,
            verdict=pl.lit("changed"),
            reason=pl.lit("There is no later season."),
            reference_response_kw=0.4,
            **build_estimate("change_kw", -0.15, 0.04),
        ),
    }


def _build_metadata_tables():
    checks = [
        {"stage": stage_name, "code": check.code, "description": check.description}
        for stage_name, stage_checks in CHECKS_BY_STAGE.items()
        for check in stage_checks
    ]
    return {
        "stages": pl.DataFrame({"stage": ["warehouse", *MODEL_STAGES]}).with_columns(
            status=pl.lit("done"), is_stale=False, finished_at=FINISHED_AT
        ),
        "checks": pl.DataFrame(checks).with_columns(passed=True),
    }


class SyntheticWarehouse:
    """Mutable `tables` by qualified name. Each of `clusters` is a tuple of sub-cluster sizes."""

    def __init__(self, areas=(), clusters=(), phase="lockdown", end_date=date(2020, 5, 31)):
        frames = {
            **(_build_area_tables(areas, phase, end_date) if areas else {}),
            **(_build_household_tables(clusters) if clusters else {}),
            **_build_metadata_tables(),
        }
        meters = _build_meters(areas or [Area("all", 10)])
        meter_ids = meters.select("meter_id")
        self.phase = phase
        self.tables = {
            f"results.{name}": conform_to_schema(name, frames.get(name, pl.DataFrame()))
            for name in SCHEMAS
        } | {
            "clean.meters": meters,
            "clean.meter_attributes": cross_join(meter_ids, attribute=["t"], value=["flat"]),
            "clean.rejected_readings": pl.DataFrame({"reason": ["duplicate"] * 3}),
            "results.data_quality": cross_join(meter_ids, commodity=["electricity"]).with_columns(
                readings=1000,
                rejected_readings=0,
                first_date=date(2019, 1, 1),
                last_date=end_date,
                coverage=0.97,
                left_out_of_cooling=pl.lit("too_few_days"),
                **{f"{fault}_days": 0 for fault in ("missing", "flat", "spike", "negative")},
            ),
        }

    def update_rows(self, table_name, where=None, **values):
        """Set `values` in the rows of results.`table_name` that match the mapping `where`."""
        rows = self.tables[f"results.{table_name}"]
        conditions = (pl.col(column) == value for column, value in (where or {}).items())
        is_selected = pl.all_horizontal(True, *conditions)
        self.tables[f"results.{table_name}"] = rows.with_columns(
            pl.when(is_selected)
            .then(pl.lit(value, rows.schema[column]))
            .otherwise(column)
            .alias(column)
            for column, value in values.items()
        )
        return self

    def insert_row(self, table_name, **values):
        """Append a row with `values` to results.`table_name`."""
        row = conform_to_schema(table_name, pl.DataFrame([values]))
        self.tables[f"results.{table_name}"] = pl.concat(
            [self.tables[f"results.{table_name}"], row]
        )
        return self

    def convert_areas_to_groups(self, group_id, comparison_ids):
        """Change the area series to groups, with `group_id` net of each of `comparison_ids`."""
        for table_name in ("counterfactual_series", "impacts"):
            self.update_rows(table_name, {"scope": "area"}, scope="group")
        impacts = self.tables["results.impacts"].filter(scope_id=group_id)
        self.tables["results.impacts_net"] = cross_join(impacts, comparison_id=comparison_ids)
        return self

    def write_tables(self, database, is_simulated=False):
        """Create all tables in the DuckDB connection `database`."""
        database.execute("create schema clean; create schema results")
        for table_name, frame in self.tables.items():
            database.register("frame", frame.with_columns(is_simulated=is_simulated))
            database.execute(f"create table {table_name} as from frame")
