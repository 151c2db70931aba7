{{ config(materialized='view') }}

{% set max_gap_hours = 5 %}

with observed as (
    select * from {{ ref('int_weather_observed') }}
),

fallback as (
    select * from observed
    where area_id is null
),

spans as (
    select
        area_id,
        min(hour) as first_hour,
        max(hour) as last_hour
    from observed
    group by all
),

hours as (
    select
        area_span.area_id as source_area_id,
        unnest(generate_series(
            least(area_span.first_hour, fallback_span.first_hour),
            greatest(area_span.last_hour, fallback_span.last_hour)
        )) as hour
    from spans as area_span
    left join spans as fallback_span on fallback_span.area_id is null
),

-- An area's observations take precedence, and those without an area are the fallback.
merged as materialized (
    select
        hours.*,
    {% for name in list_weather_variables() %}
        coalesce(observed.{{ name }}, fallback.{{ name }}) as {{ name }}{{ ',' if not loop.last }}
    {% endfor %}
    from hours
    left join observed on hours.source_area_id = observed.area_id and hours.hour = observed.hour
    left join fallback on hours.hour = fallback.hour
),

availability as (
    select
        source_area_id,
    {% for name in list_weather_variables() %}
        count({{ name }}) > 0 as has_{{ name }}{{ ',' if not loop.last }}
    {% endfor %}
    from merged
    group by source_area_id
),

-- Interpolation is slow, so it runs only on the days within max_gap_hours of a gap.
gap_days as materialized (
    select distinct
        merged.source_area_id,
        unnest([merged.hour - {{ max_gap_hours }}, merged.hour + {{ max_gap_hours }}]) // 24 as day
    from merged
    inner join availability on merged.source_area_id is not distinct from availability.source_area_id
    where
        {% for name in list_weather_variables() %}
            {{ 'or' if not loop.first }} (availability.has_{{ name }} and merged.{{ name }} is null)
        {% endfor %}
),

flagged as not materialized (
    select
        merged.*,
        merged.temperature_c is not null as has_observed_temperature,
        merged.utci_c is not null as has_observed_utci,
        gap_days.day is not null as is_near_gap
    from merged
    left join gap_days
        on merged.source_area_id is not distinct from gap_days.source_area_id and merged.hour // 24 = gap_days.day
)

select * exclude (is_near_gap)
from flagged
where not is_near_gap
union all by name
select
    source_area_id,
    hour,
    {% for name in list_weather_variables() %}
        if(
            first_value(if({{ name }} is null, null, hour) ignore nulls) over following_hours
            - last_value(if({{ name }} is null, null, hour) ignore nulls) over preceding_hours
            <= {{ max_gap_hours + 1 }},
            fill({{ name }}) over preceding_hours,
            null
        ) as {{ name }},
    {% endfor %}
    has_observed_temperature,
    has_observed_utci
from flagged
where is_near_gap
window
    preceding_hours as (partition by source_area_id order by hour rows unbounded preceding),
    following_hours as (partition by source_area_id order by hour rows between current row and unbounded following)
