{{ config(materialized='view') }}

with readings as (
    select * from {{ ref('int_reading_timestamps') }}
    where fold_minutes = 0
    union all by name
    select * from {{ ref('int_ambiguous_readings') }}
)

select * exclude (fold_minutes, is_at_transition)
from readings
where minute is not null
