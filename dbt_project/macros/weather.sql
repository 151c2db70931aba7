{% macro list_weather_variables() -%}
    {{ return([
        'temperature_c',
        'relative_humidity_pct',
        'dew_point_c',
        'wind_speed_ms',
        'irradiance_wm2',
        'mean_radiant_temperature_c',
        'utci_c'
    ]) }}
{%- endmacro %}

{#
    Averages `temperature` as a decimal, so that the result is independent of row order. A last
    digit that differed between builds would invalidate the fitted models.
#}
{% macro compute_exact_mean(temperature) -%}
    avg(cast({{ temperature }} as decimal(12, 6)))
{%- endmacro %}

{#
    Selects each `area_id` with the `source_area_id` of the rows of `relation` that apply to it:
    the same id if `relation` has it, or else NULL, for the rows without an area.
    The areas are those that have meters and those in `relation`.
#}
{% macro map_areas_to_source(relation) -%}
    select
        areas.area_id,
        source_areas.area_id as source_area_id
    from (
        select area_id from {{ ref('meters') }}
        union
        select area_id from {{ relation }} where area_id is not null
    ) as areas
    left join (select distinct area_id from {{ relation }}) as source_areas on areas.area_id = source_areas.area_id
{%- endmacro %}
