select
    meter_id,
    first_day,
    last_day,
    component,
    index as price_index,
    price_per_kwh,
    fee_per_month
from {{ source('landed', 'contracts') }}
qualify file_version = max(file_version) over (partition by meter_id, first_day)
