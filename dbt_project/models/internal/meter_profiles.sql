-- It uses neither building types nor holidays, so that changing those rebuilds no partition.
with profiles as (
    select
        channel,
        partition_key,
        cast(date_trunc('month', any_value(local_date)) as date) as month,
    {% for index in range(12) %}
        cast(round(
            avg(60 * consumption / covered_minutes)
            filter (where time_block + 6 * (isodow(local_date) // 6) = {{ index }}),
            6
            ) as float) as load_{{ index }}{{ ',' if not loop.last }}
    {% endfor %}
    from {{ ref('int_meter_time_blocks') }}
    where 2 * covered_minutes > time_block_minutes and interval_minutes <= 240
    group by channel, partition_key
)

select
    channels.meter_id,
    channels.commodity,
    profiles.* exclude (channel)
from profiles
inner join {{ ref('int_channels') }} as channels on profiles.channel = channels.channel
where channels.commodity <> 'electricity_export'
