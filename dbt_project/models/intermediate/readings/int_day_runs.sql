-- Sorting every reading to find the spacing of its timestamps is slow. Most meter-days share a few
-- patterns of timestamps, so the spacing is computed once for each pattern.
with day_bitmaps as (
    select
        channel,
        file_version,
        day_start,
        declared_minutes,
        -- Blobs compare far faster than bit strings.
        cast(bitstring_agg(minute_of_day, 0, 1559) as blob) as minute_bitmap,
        count(*) as reading_count
    from {{ ref('int_interval_readings') }}
    group by all
),

meter_days as materialized (
    select
        day_bitmaps.*,
        files.is_interval_end,
        grid.day_minutes
    from day_bitmaps
    inner join {{ source('study', 'reading_files') }} as files
        on day_bitmaps.file_version = files.file_version
    inner join {{ ref('int_hour_grid') }} as grid on day_bitmaps.day_start // 60 = grid.hour
),

patterns as materialized (
    select
        minute_bitmap,
        is_interval_end,
        day_minutes,
        bit_count(cast(minute_bitmap as bit)) as timestamp_count,
        row_number() over () as pattern_id
    from meter_days
    group by minute_bitmap, is_interval_end, day_minutes
),

zero_runs as (
    select
        * exclude (minute_bitmap),
        unnest(string_split(cast(cast(minute_bitmap as bit) as varchar), '1')) as zero_bits,
        unnest(generate_series(1, timestamp_count + 1)) as position
    from patterns
),

pattern_minutes as (
    select
        * exclude (zero_bits),
        cast(sum(len(zero_bits) + 1) over (partition by pattern_id order by position) - 1 as integer) as minute
    from zero_runs
    where position <= timestamp_count
),

-- At the day's boundary, the adjacent day is assumed to have the same pattern.
spacings as (
    select
        *,
        coalesce(
            if(is_interval_end, minute - lag(minute) over by_position, lead(minute) over by_position - minute),
            day_minutes - max(minute) over same_pattern + min(minute) over same_pattern
        ) as spacing_minutes
    from pattern_minutes
    window
        same_pattern as (partition by pattern_id),
        by_position as (partition by pattern_id order by position)
),

run_members as (
    select
        *,
        position - row_number() over (partition by pattern_id, spacing_minutes order by position) as run_id,
        min(spacing_minutes) over (partition by pattern_id) as min_spacing_minutes
    from spacings
),

runs as (
    select
        pattern_id,
        spacing_minutes,
        run_id,
        min_spacing_minutes,
        min(minute) as first_minute,
        max(minute) as last_minute,
        count(*) as run_length
    from run_members
    group by all
)

select
    meter_days.* exclude (minute_bitmap, reading_count),
    runs.* exclude (pattern_id, run_id),
    runs.run_length = patterns.timestamp_count as is_only_run,
    meter_days.reading_count > patterns.timestamp_count as has_repeated_timestamps
from meter_days
inner join patterns
    on
        meter_days.minute_bitmap = patterns.minute_bitmap
        and meter_days.is_interval_end = patterns.is_interval_end
        and meter_days.day_minutes = patterns.day_minutes
inner join runs on patterns.pattern_id = runs.pattern_id
