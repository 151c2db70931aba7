select
    channels.meter_id,
    channels.commodity,
    time_blocks.local_date,
    time_blocks.time_block as block,
    time_blocks.consumption,
    time_blocks.covered_minutes / time_blocks.time_block_minutes as coverage,
    cast(time_blocks.time_block_minutes // 60 as tinyint) as hours,
    time_blocks.interval_minutes,
    time_blocks.partition_key
from {{ ref('int_meter_time_blocks') }} as time_blocks
inner join {{ ref('int_channels') }} as channels on time_blocks.channel = channels.channel
where channels.commodity <> 'electricity_export'
order by time_blocks.channel, time_blocks.local_date, time_blocks.time_block
