-- Padded by a week, for readings that start or end outside the date of their timestamp.
with hours as (
    select
        timezone as zone,
        origin_minute,
        cast(unnest(generate_series(
            {{ to_epoch_minute('first_day - interval 7 day') }} // 60,
            {{ to_epoch_minute('last_day + interval 7 day') }} // 60
        )) as integer) as hour
    from {{ source('study', 'settings') }}
),

local_hours as (
    select
        hour,
        60 * hour + origin_minute as utc_minute,
        {{ from_epoch_minute('utc_minute + ' ~ get_utc_offset('zone', 'utc_minute')) }} as local_time
    from hours
)

select
    hour,
    {{ from_epoch_minute('utc_minute') }} as hour_utc,
    cast(local_time as date) as local_date,
    cast(date_trunc('month', local_time) as date) as month,
    cast(extract(hour from local_time) as tinyint) as local_hour,
    cast(local_hour // 4 as tinyint) as time_block,
    60 * min(hour) over same_day as day_start,
    cast(60 * count(*) over same_day as integer) as day_minutes,
    cast(60 * count(*) over (partition by local_date, time_block) as integer) as time_block_minutes
from local_hours
window same_day as (partition by local_date)
