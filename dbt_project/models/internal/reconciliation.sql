with landed as (
    select
        coalesce(sum(row_count), 0) as landed_rows,
        coalesce(sum(value_total), 0) as landed_value
    from {{ source('study', 'reading_files') }}
),

accounted as (
    select
        coalesce(sum(readings), 0) as accounted_rows,
        coalesce(sum(value_total), 0) as accounted_value,
        coalesce(sum(abs(value_total)), 0) as magnitude,
    {% for category in ['rejected', 'conflicting', 'unreadable', 'nonexistent'] %}
        coalesce(sum({{ category }}_readings), 0) as {{ category }}_rows{{ ',' if not loop.last }}
    {% endfor %}
    from {{ ref('meter_totals') }}
)

select
    landed.*,
    accounted.*
from landed
cross join accounted
