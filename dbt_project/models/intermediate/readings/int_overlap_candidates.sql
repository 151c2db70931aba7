with candidates as materialized (
    select
        *,
        {{ classify_repeated_reading() }} as reason
    from {{ ref('int_reading_spans') }}
    where may_overlap
),

hour_segments as materialized (
    {{ split_by_hour('(select * from candidates where reason is null)') }}
),

-- Timestamp jitter makes adjacent readings overlap slightly, so an overlap must cover half of the
-- shorter reading.
overlapping as (
    select
        reading.file_version,
        reading.line_number,
        reading.cell_index,
        case
            when bool_or(other.file_version = reading.file_version) then 'overlap'
            when bool_and(other.minute = reading.minute and other.amount = reading.amount) then 'duplicate'
            else 'superseded'
        end as reason
    from hour_segments as reading
    inner join hour_segments as other on reading.channel = other.channel and reading.hour = other.hour
    where
        (
            other.file_version > reading.file_version
            or (other.file_version = reading.file_version and other.minute <> reading.minute)
        )
        and 2 * (least(reading.end_minute, other.end_minute) - greatest(reading.start_minute, other.start_minute))
        >= least(reading.end_minute - reading.start_minute, other.end_minute - other.start_minute)
    group by all
)

select
    candidates.* exclude (reason),
    coalesce(candidates.reason, overlapping.reason) as reason
from candidates
left join overlapping
    on
        candidates.file_version = overlapping.file_version
        and candidates.line_number = overlapping.line_number
        and candidates.cell_index = overlapping.cell_index
