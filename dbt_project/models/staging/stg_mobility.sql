select
    area_id,
    date,
    arg_max(retail_recreation_pct, file_version) as retail_recreation_pct,
    arg_max(transit_pct, file_version) as transit_pct
from {{ source('landed', 'mobility') }}
group by all
