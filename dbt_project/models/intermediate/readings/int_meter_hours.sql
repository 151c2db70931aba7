with hour_segments as materialized (
    select
        channel,
        hour,
        consumption * (covered_minutes / (end_minute - start_minute)) as consumption,
        cast(covered_minutes as tinyint) as covered_minutes,
        cast(end_minute - start_minute as smallint) as interval_minutes,
        -- No other reading overlaps this hour, so it can skip the aggregation, which is slow.
        covered_minutes = 60 and not may_overlap as is_only_segment
    from ({{ split_by_hour(ref('int_accepted_readings')) }})
),

hours as (
    select
        channel,
        hour,
        {{ sum_rounded('consumption') }} as consumption,
        cast(least(sum(cast(covered_minutes as double)), 60) as tinyint) as covered_minutes,
        max(interval_minutes) as interval_minutes
    from hour_segments
    where not is_only_segment
    group by channel, hour
    union all by name
    select * exclude (is_only_segment) replace ({{ round_amount('consumption') }} as consumption)
    from hour_segments
    where is_only_segment
)

select
    hours.*,
    partitions.partition_key
from hours
inner join {{ ref('int_channels') }} as channels on hours.channel = channels.channel
inner join {{ ref('int_hour_grid') }} as grid on hours.hour = grid.hour
inner join {{ source('study', 'partitions') }} as partitions
    on channels.hash_bucket = partitions.hash_bucket and grid.month = partitions.month
-- One sort here benefits both the stored hours and the aggregation into time blocks.
order by hours.channel, hours.hour
