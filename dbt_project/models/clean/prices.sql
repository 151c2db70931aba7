with contracts as (
    select
        meter_id,
        first_day,
        any_value(last_day) as last_day,
        any_value(price_index) as price_index,
        -- A NULL component makes the price NULL, instead of lowering it.
        if(bool_or(coalesce(price_per_kwh, fee_per_month) is null), null, sum(price_per_kwh)) as price_per_kwh,
        coalesce(sum(fee_per_month), 0) as fee_per_month
    from {{ ref('stg_contracts') }}
    group by all
),

-- A contract ends when the meter's next one starts.
spans as (
    select
        contracts.* exclude (first_day, last_day),
        greatest(contracts.first_day, cast(date_trunc('month', settings.first_day) as date)) as first_day,
        least(
            contracts.last_day,
            lead(contracts.first_day) over (partition by contracts.meter_id order by contracts.first_day) - 1,
            last_day(settings.last_day)
        ) as last_day
    from contracts
    cross join {{ source('study', 'settings') }} as settings
),

contract_months as (
    select
        *,
        cast(unnest(generate_series(date_trunc('month', first_day), last_day, interval 1 month)) as date) as month
    from spans
    where first_day <= last_day
),

terms as (
    select
        months.meter_id,
        months.month,
        months.fee_per_month,
        least(months.last_day, last_day(months.month)) - greatest(months.first_day, months.month) + 1 as day_count,
        months.price_per_kwh + if(months.price_index is null, 0, indexes.price_per_kwh) as rate
    from contract_months as months
    left join {{ ref('stg_prices') }} as indexes
        on months.price_index = indexes.price_index and months.month = indexes.month
),

monthly_consumption as (
    select
        meter_id,
        cast(date_trunc('month', first_date) as date) as month,
        daily_total / nullif(covered_days, 0) * day(last_day(first_date)) as kwh
    from {{ ref('meter_months') }}
    where commodity = 'electricity' and daily_total > 0
),

billed as (
    select
        terms.meter_id,
        terms.month,
        terms.day_count,
        terms.rate + if(terms.fee_per_month = 0, 0, terms.fee_per_month / monthly_consumption.kwh) as price_per_kwh
    from terms
    left join monthly_consumption
        on terms.meter_id = monthly_consumption.meter_id and terms.month = monthly_consumption.month
),

explicit_prices as (
    select
        meter_id,
        month,
        price_per_kwh,
        'given' as basis
    from {{ ref('stg_prices') }}
    where price_index is null and price_per_kwh is not null
)

select * from explicit_prices
union all
select
    billed.meter_id,
    billed.month,
    round(weighted_avg(billed.price_per_kwh, billed.day_count), 9) as price_per_kwh,
    'contract' as basis
from billed
anti join explicit_prices on billed.meter_id = explicit_prices.meter_id and billed.month = explicit_prices.month
group by billed.meter_id, billed.month
having count(billed.price_per_kwh) = count(*)
