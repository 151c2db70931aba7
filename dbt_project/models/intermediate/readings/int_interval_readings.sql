{{ config(materialized='view') }}

with readings as (
    select
        resolved.*,
        resolved.value as amount,
        cast(files.is_interval_end as integer) as end_offset
    from {{ ref('int_resolved_readings') }} as resolved
    inner join {{ source('study', 'reading_files') }} as files
        on resolved.file_version = files.file_version
    where not files.is_register
    union all by name
    select
        * exclude (reason),
        1 as end_offset
    from {{ ref('int_register_steps') }}
    where reason is null
)

-- A reading whose timestamp is its end belongs to the day of the preceding minute.
select
    readings.* exclude (end_offset),
    grid.day_start,
    readings.minute - readings.end_offset - grid.day_start as minute_of_day
from readings
inner join {{ ref('int_hour_grid') }} as grid on (readings.minute - readings.end_offset) // 60 = grid.hour
