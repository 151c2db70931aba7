with air_temperatures as (
    select
        area_id,
        hour_utc,
        {{ compute_exact_mean('temperature_c') }} over (
            partition by area_id order by hour_utc range interval 23 hour preceding
        ) as mean_24h_c
    from {{ ref('weather_hourly') }}
),

volumes as (
    select
        readings.meter_id,
        readings.hour_utc,
        readings.coverage,
        readings.interval_minutes,
        meters.occupants,
        if(readings.commodity = 'hot_water_heat', readings.consumption, null) as heat_kwh,
        if(
            heat_kwh is null or air_temperatures.mean_24h_c is null,
            null,
            least(
                greatest(
                    settings.cold_water_slope * air_temperatures.mean_24h_c + settings.cold_water_intercept_c,
                    settings.coldest_water_c
                ),
                settings.warmest_water_c
            )
        ) as cold_water_c,
        round(if(
            heat_kwh is null,
            readings.consumption,
            3600000 * heat_kwh / (settings.heat_capacity_j_per_m3_k * (settings.supply_c - cold_water_c))
        ), 9) as uncapped_m3
    from {{ ref('hot_water_readings') }} as readings
    cross join {{ source('study', 'settings') }} as settings
    inner join {{ ref('meters') }} as meters on readings.meter_id = meters.meter_id
    left join air_temperatures
        on meters.area_id = air_temperatures.area_id and readings.hour_utc = air_temperatures.hour_utc
    -- Where a meter has both volume and heat, they measure the same water, so only volume is kept.
    qualify row_number() over (partition by readings.meter_id, readings.hour_utc order by readings.commodity) = 1
),

ranked as (
    select
        *,
        count_if(uncapped_m3 <> 0) over (partition by meter_id order by hour_utc) as zero_run_id,
        row_number() over (partition by meter_id order by uncapped_m3) as volume_rank,
        count(uncapped_m3) over (partition by meter_id) as volume_count
    from volumes
),

capped as (
    select
        ranked.*,
        max(if(ranked.volume_rank <= ceil(settings.cap_quantile * ranked.volume_count), ranked.uncapped_m3, null))
            over (partition by ranked.meter_id) as cap_m3,
        ranked.uncapped_m3 = 0
        and count_if(ranked.uncapped_m3 = 0) over (partition by ranked.meter_id, ranked.zero_run_id)
        >= settings.shutdown_hours as is_shutdown
    from ranked
    cross join {{ source('study', 'settings') }} as settings
)

select
    meter_id,
    hour_utc,
    if(uncapped_m3 > cap_m3, cap_m3, uncapped_m3) as volume_m3,
    volume_m3 / occupants as volume_m3_per_occupant,
    uncapped_m3,
    heat_kwh,
    cold_water_c,
    is_shutdown,
    coverage,
    interval_minutes
from capped
