{{ select_hourly_series("channels.commodity in ('hot_water', 'hot_water_heat')") }}
