with converted as (
    {{ convert_timestamps(ref('stg_weather')) }}
),

sort_directions as (
    select
        file_version as series_file_version,
        area_id as series_area_id,
        if(arg_min(minute, line_number) > arg_max(minute, line_number), -1, 1) as direction
    from converted
    group by all
),

resolved as (
    select * from converted
    where fold_minutes = 0
    union all by name
    select
        converted.* exclude (minute),
        minute + if(
            {{ is_second_occurrence('file_version, area_id', 'temperature_c', 'direction * line_number') }},
            fold_minutes,
            0
        ) as minute
    from converted
    inner join sort_directions
        on
            converted.file_version = sort_directions.series_file_version
            and converted.area_id is not distinct from sort_directions.series_area_id
    where converted.fold_minutes > 0
),

hours as (
    select
        area_id,
        file_version,
        minute // 60 as hour,
    {% for name in list_weather_variables() %}
        round(avg({{ name }}), 6) as {{ name }}{{ ',' if not loop.last }}
    {% endfor %}
    from resolved
    where minute is not null
    group by all
)

select
    area_id,
    hour,
{% for name in list_weather_variables() %}
    arg_max({{ name }}, file_version) as {{ name }}{{ ',' if not loop.last }}
{% endfor %}
from hours
group by all
