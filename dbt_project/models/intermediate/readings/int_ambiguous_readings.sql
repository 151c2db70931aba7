with ambiguous as (
    select
        readings.*,
        if(files.is_newest_first, -readings.line_number, readings.line_number) as position
    from {{ ref('int_reading_timestamps') }} as readings
    inner join {{ source('study', 'reading_files') }} as files
        on readings.file_version = files.file_version
    where readings.fold_minutes > 0
)

select
    * exclude (position, minute),
    minute + if(
        {{ is_second_occurrence('file_version, channel', 'value', 'position, cell_index') }}, fold_minutes, 0
    ) as minute
from ambiguous
