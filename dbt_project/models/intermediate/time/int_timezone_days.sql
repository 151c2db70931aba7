with days as (
    select
        timezones.*,
        settings.origin_minute,
        unnest(generate_series(settings.first_day, settings.last_day, interval 1 day)) as midnight
    from {{ source('study', 'source_timezones') }} as timezones
    cross join {{ source('study', 'settings') }} as settings
),

-- In every time zone, the local day lies within this window of three UTC days.
offsets as (
    select
        *,
        {{ to_epoch_minute('midnight') }} - 1440 as window_start,
        {{ get_utc_offset('zone', 'window_start') }} as offset_before,
        {{ get_utc_offset('zone', 'window_start + 4320') }} as offset_after
    from days
),

quarter_hours as (
    select
        *,
        unnest(generate_series(window_start, window_start + 4320, 15)) as utc_minute
    from offsets
    where offset_before <> offset_after
),

transitions as (
    select
        source_timezone,
        midnight,
        min(utc_minute) as utc_minute
    from quarter_hours
    where {{ get_utc_offset('zone', 'utc_minute') }} = offset_after
    group by all
)

select
    offsets.source_timezone,
    cast(offsets.midnight as date) as source_date,
    cast(date_trunc('month', offsets.midnight) as date) as month,
    offsets.origin_minute,
    offsets.offset_before + offsets.fixed_offset_minutes + offsets.origin_minute as offset_before,
    offsets.offset_after + offsets.fixed_offset_minutes + offsets.origin_minute as offset_after,
    cast(coalesce(transitions.utc_minute - offsets.origin_minute, 2147483647) as integer) as transition_minute
from offsets
left join transitions
    on offsets.source_timezone = transitions.source_timezone and offsets.midnight = transitions.midnight
