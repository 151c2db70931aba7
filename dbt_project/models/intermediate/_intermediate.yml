# Times are integer minutes or hours since an origin at which every local hour is a multiple of 60
# minutes. A channel is one commodity of one meter. The readings models hold one batch only.
models:
  - name: int_timezone_days
    description: One row per source time zone and date, with its UTC offsets around any transition.
  - name: int_hour_grid
    description: One row per hour, with its local date, hour and time block.

  - name: int_channels
    description: One row per meter and commodity, with an integer key for later joins.
  - name: int_reading_timestamps
    description: One row per landed reading, with its timestamp converted to minutes since the origin.
  - name: int_ambiguous_readings
    description: One row per reading in the repeated autumn hour, assigned to its first or second occurrence.
  - name: int_resolved_readings
    description: One row per reading whose timestamp resolves to one instant.
  - name: int_register_steps
    description: One row per read of a cumulative register, with the difference from the last valid read.
  - name: int_interval_readings
    description: One row per interval reading or register step, with its local day.
  - name: int_day_runs
    description: One row per run of evenly spaced timestamps in a channel, file and day.
  - name: int_reading_runs
    description: One row per run, with the duration of its readings and whether they may overlap others.
  - name: int_reading_spans
    description: One row per reading that has a value, with its start and end.
  - name: int_overlap_candidates
    description: One row per reading that may overlap another, with its rejection reason if it does.
  - name: int_accepted_readings
    description: One row per accepted reading, in kWh or m3.
  - name: int_meter_hours
    description: One row per channel and hour of the partitions being built.
  - name: int_meter_time_blocks
    description: One row per channel, local day and four-hour time block.

  - name: int_weather_observed
    description: One row per area and hour. Each variable is its hourly mean in the latest file.
  - name: int_weather_filled
    description: One row per source area and hour, with gaps of up to five hours interpolated.
  - name: int_utci
    description: One row per source area and hour that has a temperature or a UTCI.
  - name: int_area_weather
    description: One row per area and hour.
