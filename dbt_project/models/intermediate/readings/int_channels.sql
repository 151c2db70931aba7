with distinct_channels as (
    select distinct
        meter_id,
        commodity,
        hash_bucket
    from {{ ref('stg_readings') }}
)

select
    *,
    cast(row_number() over (order by commodity, meter_id) as integer) as channel,
    hash(meter_id, commodity) as digest
from distinct_channels
