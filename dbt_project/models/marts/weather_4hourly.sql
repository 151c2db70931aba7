with hours as (
    select
        *,
        {{ compute_exact_mean('utci_c') }} over (
            partition by area_id order by hour_utc range interval 23 hour preceding
        ) as utci_24h_c
    from {{ ref('utci_hourly') }}
)

select
    hours.area_id,
    calendar.local_date,
    calendar.block,
    round({{ compute_exact_mean('hours.utci_c') }}, 6) as utci_c,
    round(arg_max(hours.utci_24h_c, hours.hour_utc), 6) as utci_24h_c,
    calendar.is_working_day,
    arg_max(hours.basis, (len(hours.basis), hours.basis)) as basis
from hours
inner join {{ ref('calendar') }} as calendar on hours.hour_utc = calendar.hour_utc
group by all
having count(*) >= 3
