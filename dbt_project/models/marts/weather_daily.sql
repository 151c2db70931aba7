{% set min_hour_count = 20 %}

select
    weather.area_id,
    calendar.local_date,
    round({{ compute_exact_mean('weather.temperature_c') }}, 6) as temperature_c,
    round(if(count(utci.utci_c) >= {{ min_hour_count }}, {{ compute_exact_mean('utci.utci_c') }}, null), 6) as utci_c,
    calendar.is_working_day,
    arg_max(utci.basis, (len(utci.basis), utci.basis)) as basis
from {{ ref('weather_hourly') }} as weather
inner join {{ ref('calendar') }} as calendar on weather.hour_utc = calendar.hour_utc
left join {{ ref('utci_hourly') }} as utci
    on weather.area_id = utci.area_id and weather.hour_utc = utci.hour_utc
group by all
having count(weather.temperature_c) >= {{ min_hour_count }}
