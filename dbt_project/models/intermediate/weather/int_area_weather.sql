{{ config(materialized='view') }}

with area_sources as (
    {{ map_areas_to_source(ref('int_weather_observed')) }}
)

select
    area_sources.area_id,
    grid.hour_utc,
    weather.* exclude (source_area_id, hour)
from area_sources
inner join {{ ref('int_utci') }} as weather on area_sources.source_area_id is not distinct from weather.source_area_id
inner join {{ ref('int_hour_grid') }} as grid on weather.hour = grid.hour
