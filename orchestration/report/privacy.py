"""Disclosure control: suppression of small groups of households, and redaction of meter ids."""

import re

import polars as pl

from meterhouse.orchestration.report.formatting import format_name, format_title

MIN_HOUSEHOLDS = 5
# Limits on a meter's mean daily consumption. No household or building comes close to its limit.
MAX_HOUSEHOLD_DAILY_KWH = 1_000
MAX_HOUSEHOLD_DAILY_M3 = 20
MAX_BUILDING_DAILY_KWH = 1_000_000
# A shorter id can be a substring of an unrelated name by chance.
MIN_SUBSTRING_MATCH_LENGTH = 7

SERIES_QUERY = f"""
with consumption as (
    select scope, scope_id, building_class, commodity,
        sum(observed_total) / nullif(sum(days::bigint * meters), 0) as daily_consumption
    from results.impacts
    where scope <> 'meter' and period_kind = 'month'
    group by all
),
households as (select distinct area_id, building_class from clean.meters where is_household),
thresholds as (
    select fitted.*, coalesce(consumption.daily_consumption, 0) as daily_consumption,
        case
            when fitted.building_class = 'residential' then {MIN_HOUSEHOLDS}
            when fitted.building_class = 'other' and consumption.daily_consumption > if(
                commodity in ('water', 'hot_water'),
                {MAX_HOUSEHOLD_DAILY_M3},
                {MAX_HOUSEHOLD_DAILY_KWH}
            ) then 1
            when exists (
                from households
                where fitted.building_class in (households.building_class, 'all')
                    and (fitted.scope <> 'area' or fitted.scope_id = households.area_id)
            ) then {MIN_HOUSEHOLDS}
            else 1
        end as min_meters
    from results.counterfactual_series as fitted
    left join consumption using (scope, scope_id, building_class, commodity)
    where scope <> 'meter' and is_fitted
)
select *,
    -- Subtracting the visible classes from their total would disclose a suppressed class.
    meters < min_meters or (
        building_class = 'all'
        and bool_or(meters < min_meters) over (partition by scope, scope_id, commodity)
    ) as is_suppressed
from thresholds
order by meters desc, scope, scope_id, building_class, commodity
"""

MEMBERSHIP_QUERY = """
select lower(meter_id) as meter_id, area_id as scope_id from clean.meters
union all
select lower(meter_id), attribute || '=' || value from clean.meter_attributes
where attribute || '=' || value in (select scope_id from series where scope = 'group')
"""


def build_series_labels(series: pl.DataFrame, memberships: pl.DataFrame) -> pl.Series:
    """Return a label for each row of `series`. A name that contains a meter id becomes a number.

    `series` is from SERIES_QUERY. `memberships` pairs each lower-case meter_id with the scope_id
    of its area and of each of its groups.
    """
    # A city's load can be one meter whose id is the city's name, which identifies no customer.
    city_names = series.filter(
        pl.col("daily_consumption") > MAX_BUILDING_DAILY_KWH,
        ~pl.col("scope_id").str.contains(r"\d"),
        scope="area",
    )["scope_id"]
    named_series = series.filter(pl.col("scope").is_in(["area", "group"]))
    redacted_names = find_names_with_meter_id(named_series["scope_id"], memberships)
    redacted_names -= set(city_names)
    # Suppressed series are numbered last, so that the page and results.findings agree.
    public_names = set(named_series.filter(~pl.col("is_suppressed"))["scope_id"])
    ordered_names = sorted(redacted_names, key=lambda name: (name not in public_names, name))
    numbers = {name: number for number, name in enumerate(ordered_names, 1)}

    def format_label(scope: str, name: str) -> str:
        if scope == "cluster":
            return f"Cluster {name}"
        if scope != "study" and name in numbers:
            return f"Unnamed {scope} {numbers[name]}"
        if scope == "group":
            attribute, _, value = name.partition("=")
            return f"{format_title(attribute)}: {value}"
        if name == "all":
            return "The whole study"
        return format_name(name).title() if re.fullmatch("[a-z_]+", name) else name

    rows = series.select("scope", "scope_id").iter_rows()
    return pl.Series([format_label(*row) for row in rows], dtype=pl.String)


def find_names_with_meter_id(names: pl.Series, memberships: pl.DataFrame) -> set[str]:
    """Return the `names` that contain a meter id, ignoring case.

    `memberships` has a lower-case meter_id, and in scope_id a name that the meter belongs to.
    A short id matches only as a whole word. A short numeric id matches only a name that its
    meter belongs to, because if meters are numbered from 1 every postcode is also a meter id.
    """
    if names.is_empty():
        return set()
    meter_ids = memberships["meter_id"].unique().to_list()
    matches = (
        pl.DataFrame({"scope_id": names.unique()})
        .with_columns(
            meter_id=pl.col("scope_id")
            .str.to_lowercase()
            .str.extract_many(meter_ids, overlapping=True)
        )
        .explode("meter_id")
        .drop_nulls()
    )
    member_matches = set(matches.join(memberships, ["scope_id", "meter_id"], "semi").iter_rows())
    return {
        name
        for name, meter_id in matches.iter_rows()
        if len(meter_id) >= MIN_SUBSTRING_MATCH_LENGTH
        or (
            _contains_word(name.lower(), meter_id)
            and (not meter_id.isdigit() or (name, meter_id) in member_matches)
        )
    }


def _contains_word(text: str, word: str) -> bool:
    """Return whether `word` is delimited in `text`. A number may follow a letter."""
    left_boundary = r"(?<!\d)" if word.isdigit() else r"(?<![^\W_])"
    return re.search(rf"{left_boundary}{re.escape(word)}(?![^\W_])", text) is not None
