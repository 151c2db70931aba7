with landed as (
    select * from {{ source('landed', 'areas') }}
    -- A value for the area itself is never aggregated with values mapped from census tracts.
    qualify
        (tract is null)
        = arg_max(tract is null, (value is not null, file_version)) over (partition by area_id, variable)
)

select
    area_id,
    variable,
    tract,
    arg_max(value, file_version) as value,
    arg_max(ratio, file_version) as ratio,
    arg_max(weight, file_version) filter (where value is not null) as weight,
    arg_max(is_count, file_version) as is_count
from landed
group by all
