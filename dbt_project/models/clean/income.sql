select
    area_id,
    year,
    bracket,
    taxpayers / nullif(sum(taxpayers) over (partition by area_id, year), 0) as share,
    total_income / nullif(taxpayers, 0) as mean_income,
    taxpayers,
    total_income
from {{ ref('stg_income') }}
