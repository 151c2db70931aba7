with weather as (
    select
        area_id,
        hour_utc,
        utci_c is not null as is_given,
        not if(is_given, has_observed_utci, has_observed_temperature) as is_filled,
        coalesce(utci_c, computed_utci_c) as utci_c,
        concat_ws(
            ', ',
            if(relative_humidity_pct is null and dew_point_c is null, 'humidity', null),
            if(wind_speed_ms is null, 'wind', null),
            if(irradiance_wm2 is null and mean_radiant_temperature_c is null, 'radiation', null)
        ) as defaulted_inputs
    from {{ ref('int_area_weather') }}
)

select
    area_id,
    hour_utc,
    utci_c,
    case
        when utci_c > 46 then 'extreme heat stress'
        when utci_c > 38 then 'very strong heat stress'
        when utci_c > 32 then 'strong heat stress'
        when utci_c > 26 then 'moderate heat stress'
        when utci_c >= 9 then 'no thermal stress'
        when utci_c >= 0 then 'slight cold stress'
        when utci_c >= -13 then 'moderate cold stress'
        when utci_c >= -27 then 'strong cold stress'
        when utci_c >= -40 then 'very strong cold stress'
        else 'extreme cold stress'
    end as stress_category,
    case
        when is_given then 'given'
        when defaulted_inputs = '' then 'computed'
        else 'computed with reference ' || defaulted_inputs
    end as basis,
    is_filled
from weather
where utci_c is not null
