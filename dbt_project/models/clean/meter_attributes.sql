select
    meter_id,
    attribute,
    value
from {{ ref('stg_meters') }}
where value is not null and attribute not in ('floor_area_m2', 'occupants')
