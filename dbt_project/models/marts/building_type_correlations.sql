{% set load_columns = "columns('load_[0-9]+')" %}
{% set min_point_count = 12 %}
{% set correlation_tolerance = 0.1 %}

with typed_profiles as not materialized (
    select
        meters.building_type,
        meters.building_class,
        profiles.*
    from {{ ref('meter_profiles') }} as profiles
    inner join {{ ref('meters') }} as meters on profiles.meter_id = meters.meter_id
    where meters.building_type is not null
),

-- Each meter is normalised by its mean load, so that a large one neither dominates its type's
-- profile nor shifts it in the month when its readings start.
meter_means as (
    select
        meter_id,
        commodity,
        avg(list_avg([*{{ load_columns }}])) as mean_load
    from typed_profiles
    group by all
    having mean_load > 0
),

type_months as (
    select
        typed_profiles.commodity,
        typed_profiles.building_type,
        typed_profiles.building_class,
        typed_profiles.month,
        count(*) as meter_count,
        avg({{ load_columns }} / meter_means.mean_load)
    from typed_profiles
    inner join meter_means
        on typed_profiles.meter_id = meter_means.meter_id and typed_profiles.commodity = meter_means.commodity
    group by
        typed_profiles.commodity, typed_profiles.building_type, typed_profiles.building_class, typed_profiles.month
),

type_series as (
    unpivot type_months on {{ load_columns }} into name time_block value relative_load
),

pairs as (
    select
        series.commodity,
        series.building_type,
        series.building_class,
        other.building_type as other_type,
        other.building_class as other_class,
        round(corr(series.relative_load, other.relative_load), 6) as correlation,
        count(*) as points,
        max(series.meter_count) as meters
    from type_series as series
    inner join type_series as other
        on
            series.commodity = other.commodity and series.month = other.month and series.time_block = other.time_block
            and series.building_type <> other.building_type
    group by all
    having points >= {{ min_point_count }} and isfinite(correlation)
),

class_correlations as (
    select
        *,
        round(avg(correlation) over (partition by commodity, building_type, other_class), 6) as class_correlation
    from pairs
)

select
    *,
    max(class_correlation) filter (where other_class = building_class) over same_type
    >= max(class_correlation) over same_type - {{ correlation_tolerance }} as fits_class
from class_correlations
window same_type as (partition by commodity, building_type)
