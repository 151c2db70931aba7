models:
  - name: meter_hourly
    description: One row per meter, commodity and hour that has readings. Exports are in clean.export_hourly.
    config: &hourly_series
      meta: {partitioned: true, meter_series: true}
    columns:
      - &meter_id {name: meter_id, description: "The meter's id, as text."}
      - &commodity
        name: commodity
        description: electricity, gas, heat, hot_water, water, or hot_water_heat (hot water metered in kWh).
      - &hour_utc {name: hour_utc, description: "Start of the local hour, in UTC."}
      - {name: consumption, description: "Metered kWh, or m3 of water. Gaps are not imputed."}
      - &coverage {name: coverage, description: "Share of the hour that readings cover, 0 to 1."}
      - &interval
        name: interval_minutes
        description: The longest interval among the hour's readings. Above 60, the reading is prorated.
    data_tests:
      - expression_is_true:
          name: hours_have_a_value_and_coverage
          description: Each hour has a finite consumption, and a coverage above 0 and at most 1.
          arguments:
            expression: isfinite(consumption) and coverage > 0 and coverage <= 1
          config:
            meta:
              failure_unit: invalid hour(s)
              remedy: >-
                Check those meters for extreme values and the source's `unit`, then correct or withdraw
                the input file.

  - name: export_hourly
    description: One row per meter and hour with readings of electricity exported to the grid.
    config: *hourly_series
    columns:
      - *meter_id
      - {name: commodity, description: Always electricity_export.}
      - *hour_utc
      - {name: consumption, description: kWh exported.}
      - *coverage
      - *interval

  - name: rejected_readings
    description: One row per input reading that was not used, with the reason.
    config:
      meta: {partitioned: true}
    columns:
      - {name: source_file, description: The input file.}
      - {name: line, description: "Its line in that file, or its row in Parquet."}
      - *meter_id
      - *commodity
      - {name: timestamp, description: "Its timestamp in the source's time zone, or the text if unparseable."}
      - {name: value, description: "Its value, in the file's unit."}
      - {name: unreadable_value, description: "The text of its value, where that is not a number."}
      - name: reason
        description: >-
          duplicate, superseded, conflict, overlap, missing_value, declared_missing, bad_value,
          bad_timestamp, nonexistent_time, missing_meter_id, not_selected, register_start,
          register_reset or register_glitch.
    data_tests:
      - expression_is_true:
          name: not_null_rejected_readings_reason
          description: Each rejected reading has a reason.
          arguments:
            expression: reason is not null
          config:
            meta:
              failure_unit: rejected reading(s) without a reason
              remedy: The cleaning rules should prevent this, so report it as a bug.

  - name: meters
    description: One row per meter that is in a meters file or has readings.
    columns:
      - name: meter_id
        description: The meter's id, as text.
        data_tests:
          - unique:
              name: unique_meters_meter_id
              description: clean.meters has one row per meter.
              config:
                meta:
                  failure_unit: duplicated meter id(s)
                  remedy: The cleaning rules should prevent this, so report it as a bug.
          - not_null:
              name: not_null_meters_meter_id
              description: Each row of clean.meters has a meter id.
              config:
                meta:
                  failure_unit: row(s) without a meter id
                  remedy: Fill in or remove those rows of the meters file.
      - {name: area_id, description: "Its area. Meters with none form `unassigned`, or `all` if none has one."}
      - {name: building_type, description: The type in the meters file.}
      - {name: building_class, description: "residential, commercial or other, from the type."}
      - {name: floor_area_m2, description: "Floor area, m2."}
      - {name: occupants, description: The number of residents.}
      - {name: is_household, description: "Residential, or of no stated type. Only these are clustered."}

  - name: meter_attributes
    description: One row per meter and column of the meters file that meters can be grouped by.
    columns:
      - *meter_id
      - {name: attribute, description: "The column's name, in lower case."}
      - {name: value, description: "Its value, as text."}

  - name: meter_quality
    description: One row per meter and commodity, with its gaps and faults. They are reported, not repaired.
    columns:
      - *meter_id
      - *commodity
      - {name: readings, description: Input readings.}
      - {name: rejected_readings, description: The number of them that were rejected.}
      - {name: conflicting_readings, description: The number that contradict another in the same file.}
      - {name: first_date, description: First local date with an accepted reading.}
      - {name: last_date, description: Last local date with an accepted reading.}
      - {name: coverage, description: "Share of the time from first_date to last_date that readings cover, 0 to 1."}
      - {name: missing_days, description: Days in that range with no reading.}
      - {name: longest_gap_days, description: The longest run of days with no reading.}
      - {name: flat_days, description: Days on which every hour has the same value.}
      - {name: spike_days, description: Days whose peak hour is over ten times the month's median peak.}
      - {name: negative_days, description: Days with a negative hour.}
      - {name: interval_minutes, description: The minimum over days of the day's longest reading interval.}

  - name: hot_water_hourly
    description: One row per hot-water meter and hour, as a volume.
    config:
      meta: {meter_series: true}
    columns:
      - *meter_id
      - *hour_utc
      - {name: volume_m3, description: "m3, capped at the meter's 99.99th percentile. NULL: heat with no weather."}
      - {name: volume_m3_per_occupant, description: "volume_m3 divided by the number of occupants."}
      - {name: uncapped_m3, description: m3 before the cap.}
      - {name: heat_kwh, description: "The metered heat, if the volume is computed from it."}
      - {name: cold_water_c, description: "The modelled cold-water temperature in that computation, C."}
      - {name: is_shutdown, description: The hour is in a run of zeros of a day or more.}
      - *coverage
      - *interval
