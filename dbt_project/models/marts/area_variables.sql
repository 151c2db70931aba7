with income_variables as (
    select
        area_id,
        year,
        'income_share:' || bracket as variable,
        share as value
    from {{ ref('income') }}
    union all
    select
        area_id,
        year,
        'mean_income' as variable,
        sum(total_income) / nullif(sum(taxpayers) filter (where total_income is not null), 0) as value
    from {{ ref('income') }}
    group by area_id, year
)

select
    area_id,
    year,
    variable,
    round(value, 9) as value
from income_variables
where value is not null
union all by name
select * from {{ ref('areas') }}
