select
    area_id,
    year,
    bracket,
    taxpayers,
    total_income
from {{ source('landed', 'income') }}
-- A later file replaces all rows of an area and year, since its brackets may differ.
qualify file_version = max(file_version) over (partition by area_id, year)
