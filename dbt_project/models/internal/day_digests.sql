select
    time_blocks.local_date,
    channels.commodity,
    bit_xor(hash(channels.digest + cast(time_blocks.digest as uhugeint))) as digest,
    min(time_blocks.interval_minutes) as interval_minutes,
    time_blocks.partition_key
from {{ ref('int_meter_time_blocks') }} as time_blocks
inner join {{ ref('int_channels') }} as channels on time_blocks.channel = channels.channel
group by all
