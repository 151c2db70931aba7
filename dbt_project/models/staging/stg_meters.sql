select
    meter_id,
    attribute,
    arg_max(value, file_version) as value
from {{ source('landed', 'meters') }}
group by all
