select
    * exclude (utci_c, computed_utci_c, has_observed_temperature, has_observed_utci),
    temperature_c is not null and not has_observed_temperature as is_filled
from {{ ref('int_area_weather') }}
