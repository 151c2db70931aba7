{% set spike_ratio = 10 %}

with accepted_totals as (
    select
        channel,
        month,
        count(*) as accepted_readings,
        sum(value) as accepted_value,
        sum(consumption) as accepted_total,
        sum(abs(consumption)) as absolute_total
    from {{ ref('int_accepted_readings') }}
    group by all
),

days as (
    select
        *,
        local_date - lag(local_date) over (same_month order by local_date) - 1 as preceding_gap_days,
        median(peak_hour) over same_month as median_peak
    from {{ ref('meter_daily') }}
    window same_month as (partition by meter_id, commodity, partition_key)
),

-- Each grain is summed from the files that were written for it.
partial_rows as (
    select
        channels.meter_id,
        channels.commodity,
        partitions.partition_key,
        accepted_totals.* exclude (channel, month)
    from accepted_totals
    inner join {{ ref('int_channels') }} as channels on accepted_totals.channel = channels.channel
    inner join {{ source('study', 'partitions') }} as partitions
        on channels.hash_bucket = partitions.hash_bucket and accepted_totals.month = partitions.month

    union all by name
    select
        meter_id,
        commodity,
        partition_key,
        count(*) as rejected_readings,
        count(*) filter (where reason in ('conflict', 'overlap')) as conflicting_readings,
        count(*) filter (where reason in ('bad_timestamp', 'bad_value', 'missing_meter_id')) as unreadable_readings,
        count(*) filter (where reason = 'bad_timestamp') as undated_readings,
        count(*) filter (where reason = 'nonexistent_time') as nonexistent_readings,
        sum(value) as rejected_value
    from {{ ref('rejected_readings') }}
    group by all

    {% for name, grain in [('meter_hourly', 'hourly'), ('export_hourly', 'hourly'), ('meter_4hourly', 'time_block')] %}
        union all by name
        select
            meter_id,
            commodity,
            partition_key,
            sum(consumption) as {{ grain }}_total
        from {{ ref(name) }}
        group by all
    {% endfor %}

    union all by name
    select
        meter_id,
        commodity,
        partition_key,
        sum(consumption) as daily_total,
        min(local_date) as first_date,
        max(local_date) as last_date,
        count(*) as day_count,
        sum(coverage) as covered_days,
        max(preceding_gap_days) as longest_gap_days,
        count(*) filter (where coverage > 0.9 and interval_minutes <= 240 and lowest_hour = peak_hour) as flat_days,
        count(*) filter (where median_peak > 0 and peak_hour > {{ spike_ratio }} * median_peak) as spike_days,
        count(*) filter (where lowest_hour < 0) as negative_days,
        min(interval_minutes) as interval_minutes
    from days
    group by all
)

-- Each column is non-NULL in at most one of a key's partial rows.
select
    meter_id,
    commodity,
    partition_key,
    max(columns(* exclude (meter_id, commodity, partition_key)))
from partial_rows
group by meter_id, commodity, partition_key
