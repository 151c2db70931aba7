select
    readings.file_version,
    readings.line as line_number,
    readings.cell as cell_index,
    readings.meter_id,
    readings.slot as hash_bucket,
    coalesce(readings.commodity, files.commodity) as commodity,
    readings.stamp as source_timestamp,
    readings.utc_offset_minutes,
    readings.minutes_after as shift_minutes,
    readings.interval_minutes,
    readings.value,
    readings.unread_timestamp as unparsed_timestamp,
    readings.unread_value as unparsed_value,
    files.source_file,
    files.source_timezone,
    files.is_interval_end or readings.minutes_after > 0 or readings.interval_minutes is not distinct from 1440
        as may_equal_transition,
    coalesce(readings.problem, if(missing_values.value is not null, 'declared_missing', null)) as rejection_reason
from {{ source('landed', 'readings') }} as readings
inner join {{ source('study', 'reading_files') }} as files
    on readings.file_version = files.file_version
left join {{ source('study', 'missing_values') }} as missing_values
    on readings.file_version = missing_values.file_version and readings.value = missing_values.value
