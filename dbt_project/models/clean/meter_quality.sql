with months as (
    select
        *,
        first_date - lag(last_date) over (partition by meter_id, commodity order by first_date) - 1
            as preceding_gap_days
    from {{ ref('meter_months') }}
    where first_date is not null
),

spans as (
    select
        meter_id,
        commodity,
        min(first_date) as first_date,
        max(last_date) as last_date,
        round(sum(covered_days) / (max(last_date) - min(first_date) + 1), 6) as coverage,
        cast(max(last_date) - min(first_date) + 1 - sum(day_count) as integer) as missing_days,
        cast(coalesce(max(greatest(longest_gap_days, preceding_gap_days)), 0) as integer) as longest_gap_days,
        cast(sum(flat_days) as integer) as flat_days,
        cast(sum(spike_days) as integer) as spike_days,
        cast(sum(negative_days) as integer) as negative_days,
        min(interval_minutes) as interval_minutes
    from months
    group by meter_id, commodity
)

select
    totals.meter_id,
    totals.commodity,
    totals.readings,
    totals.rejected_readings,
    totals.conflicting_readings,
    spans.* exclude (meter_id, commodity)
from {{ ref('meter_totals') }} as totals
left join spans on totals.meter_id = spans.meter_id and totals.commodity = spans.commodity
where totals.is_meter and totals.commodity <> 'electricity_export'
