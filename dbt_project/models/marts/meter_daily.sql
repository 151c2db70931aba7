with days as (
    select
        channel,
        local_date,
        {{ sum_rounded('consumption') }} as consumption,
        sum(covered_minutes) / any_value(day_minutes) as coverage,
        max(interval_minutes) as interval_minutes,
        min(min_hourly_consumption) as lowest_hour,
        max(max_hourly_consumption) as peak_hour,
        any_value(partition_key) as partition_key
    from {{ ref('int_meter_time_blocks') }}
    group by channel, local_date
)

select
    channels.meter_id,
    channels.commodity,
    days.* exclude (channel)
from days
inner join {{ ref('int_channels') }} as channels on days.channel = channels.channel
where channels.commodity <> 'electricity_export'
order by days.channel, days.local_date
