{{ config(materialized='view') }}

with accepted as (
    select * from {{ ref('int_reading_spans') }}
    where not may_overlap
    union all by name
    select * exclude (reason) from {{ ref('int_overlap_candidates') }}
    where reason is null
)

select
    accepted.channel,
    accepted.month,
    accepted.start_minute,
    accepted.end_minute,
    accepted.may_overlap,
    accepted.value,
    accepted.amount * files.unit_scale * if(files.is_rate, (accepted.end_minute - accepted.start_minute) / 60, 1)
        as consumption
from accepted
inner join {{ source('study', 'reading_files') }} as files
    on accepted.file_version = files.file_version
