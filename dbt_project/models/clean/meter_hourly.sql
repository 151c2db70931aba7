{{ select_hourly_series("channels.commodity <> 'electricity_export'") }}
