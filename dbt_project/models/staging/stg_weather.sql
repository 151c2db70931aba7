select
    weather.* exclude (line, stamp, minutes_after),
    weather.line as line_number,
    weather.stamp as source_timestamp,
    weather.minutes_after as shift_minutes,
    files.source_timezone,
    weather.minutes_after > 0 as may_equal_transition
from {{ source('landed', 'weather') }} as weather
inner join {{ source('study', 'weather_files') }} as files
    on weather.file_version = files.file_version
