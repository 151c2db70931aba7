select
    hours.channel,
    grid.local_date,
    grid.time_block,
    any_value(hours.partition_key) as partition_key,
    {{ sum_rounded('hours.consumption') }} as consumption,
    cast(sum(hours.covered_minutes) as integer) as covered_minutes,
    any_value(grid.time_block_minutes) as time_block_minutes,
    any_value(grid.day_minutes) as day_minutes,
    max(hours.interval_minutes) as interval_minutes,
    min(hours.consumption) as min_hourly_consumption,
    max(hours.consumption) as max_hourly_consumption,
    bit_xor(hash(hours.hour, cast(hours.consumption as float), hours.covered_minutes, hours.interval_minutes))
        as digest
from {{ ref('int_meter_hours') }} as hours
inner join {{ ref('int_hour_grid') }} as grid on hours.hour = grid.hour
group by hours.channel, grid.local_date, grid.time_block
