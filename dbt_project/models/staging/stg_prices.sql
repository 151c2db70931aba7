with landed as (
    select * from {{ source('landed', 'prices') }}
    -- A total price is never summed with its components.
    qualify
        (component is null)
        = arg_max(component is null, (file_version, component is null)) over (partition by meter_id, index, month)
),

components as (
    select
        meter_id,
        index as price_index,
        component,
        month,
        arg_max(price_per_kwh, file_version) as price_per_kwh
    from landed
    group by all
)

select
    meter_id,
    price_index,
    month,
    -- A NULL component makes the price NULL, instead of lowering it.
    if(count(price_per_kwh) = count(*), round(sum(price_per_kwh), 9), null) as price_per_kwh
from components
group by all
