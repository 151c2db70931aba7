{{ config(materialized='view') }}

select
    readings.* exclude (day_start, minute_of_day, declared_minutes),
    readings.day_start + readings.minute_of_day + runs.start_offset as start_minute,
    start_minute + runs.duration_minutes as end_minute,
    runs.may_overlap
from {{ ref('int_interval_readings') }} as readings
inner join {{ ref('int_reading_runs') }} as runs
    on
        readings.channel = runs.channel
        and readings.file_version = runs.file_version
        and readings.day_start = runs.day_start
        and readings.declared_minutes = runs.declared_minutes
        and readings.minute_of_day between runs.first_minute and runs.last_minute
where readings.value is not null
