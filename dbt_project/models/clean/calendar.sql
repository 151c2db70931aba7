select
    grid.hour_utc,
    grid.local_date,
    grid.local_hour,
    grid.time_block as block,
    cast(isodow(grid.local_date) as tinyint) as weekday,
    cast(dayofyear(grid.local_date) as smallint) as day_of_year,
    holidays.holiday is not null as is_holiday,
    weekday <= 5 and not is_holiday as is_working_day
from {{ ref('int_hour_grid') }} as grid
cross join {{ source('study', 'settings') }} as settings
left join {{ source('study', 'holidays') }} as holidays on grid.local_date = holidays.holiday
where grid.local_date between settings.first_day and settings.last_day
