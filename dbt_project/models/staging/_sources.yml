sources:
  - name: landed
    database: inputs
    description: The input files as typed rows. The column names are a stored format.
    tables:
      - name: readings
        description: One row per input reading that can affect the partitions being built.
        columns:
          - &line {name: line, data_type: bigint, description: "The line in the file, or the row in Parquet."}
          - {name: cell, data_type: integer, description: The index of the reading within its line.}
          - &meter_id {name: meter_id, data_type: varchar, description: The meter.}
          - {name: slot, data_type: tinyint, description: "The hash bucket of meter_id, 0 to 63."}
          - {name: commodity, data_type: varchar, description: "The commodity, if the file states it."}
          - name: stamp
            data_type: timestamp
            description: The timestamp as written. If it is unparseable, the first one of the file.
          - &utc_offset
            name: utc_offset_minutes
            data_type: smallint
            description: "The timestamp's UTC offset. NULL: it is in the source's time zone."
          - &minutes_after
            name: minutes_after
            data_type: smallint
            description: Elapsed minutes to add to the timestamp, for numbered periods of a day.
          - {name: interval_minutes, data_type: smallint, description: "The interval, if it is declared."}
          - {name: value, data_type: double, description: "The value, in the file's unit."}
          - {name: problem, data_type: varchar, description: "The rejection reason found at ingestion, if any."}
          - {name: unread_timestamp, data_type: varchar, description: The text of an unparseable timestamp.}
          - {name: unread_value, data_type: varchar, description: The text of an unparseable value.}
          - &file_version
            name: file_version
            data_type: integer
            description: The index of the file among the source's active versions, earliest first.

      - name: meters
        description: One row per meter and attribute of each meters file.
        columns:
          - *line
          - *meter_id
          - {name: attribute, data_type: varchar, description: "The column's name, in lower case."}
          - {name: value, data_type: varchar, description: "The attribute's value, as text."}
          - *file_version

      - name: weather
        description: One row per weather observation.
        columns:
          - *line
          - &optional_area_id {name: area_id, data_type: varchar, description: "The area. NULL: every area."}
          - {name: stamp, data_type: timestamp, description: The timestamp as written.}
          - *utc_offset
          - *minutes_after
          - {name: temperature_c, data_type: double, description: "Air temperature, C."}
          - {name: dew_point_c, data_type: double, description: "Dew point, C."}
          - {name: relative_humidity_pct, data_type: double, description: "Relative humidity, %."}
          - {name: wind_speed_ms, data_type: double, description: "Wind speed at 10 m, m/s."}
          - {name: irradiance_wm2, data_type: double, description: "Global horizontal irradiance, W/m2."}
          - {name: mean_radiant_temperature_c, data_type: double, description: "Mean radiant temperature, C."}
          - {name: utci_c, data_type: double, description: "UTCI, C, if the file provides it."}
          - *file_version

      - name: mobility
        description: One row per area and day of each mobility file.
        columns:
          - *line
          - *optional_area_id
          - {name: date, data_type: date, description: The local date.}
          - {name: retail_recreation_pct, data_type: double, description: "Change in retail and leisure visits, %."}
          - {name: transit_pct, data_type: double, description: "Change in visits to transit stations, %."}
          - *file_version

      - name: areas
        description: One row per area, variable and census tract of each areas file.
        columns:
          - *line
          - &area_id {name: area_id, data_type: varchar, description: The area.}
          - {name: variable, data_type: varchar, description: "The column's name, in lower case."}
          - {name: tract, data_type: varchar, description: "The tract that a crosswalk maps to the area, if any."}
          - {name: value, data_type: double, description: "The value for the tract, or else for the area."}
          - {name: ratio, data_type: double, description: The crosswalk's ratio of residential addresses.}
          - {name: weight, data_type: double, description: The tract's weight in the mean of a rate.}
          - {name: is_count, data_type: boolean, description: "The variable is summed over tracts, not averaged."}
          - *file_version

      - name: income
        description: One row per area, tax year and bracket of each income file.
        columns:
          - *line
          - *area_id
          - {name: year, data_type: integer, description: The tax year.}
          - {name: bracket, data_type: varchar, description: The income bracket.}
          - {name: taxpayers, data_type: double, description: "Taxpayers in the bracket. NULL: suppressed."}
          - {name: total_income, data_type: double, description: Their total income.}
          - *file_version

      - name: prices
        description: One row per meter or price index, component and month of each prices file.
        columns:
          - *line
          - {name: meter_id, data_type: varchar, description: "The meter. NULL: every meter, or a price index."}
          - {name: index, data_type: varchar, description: "The name of the price index, if the row is one."}
          - &component {name: component, data_type: varchar, description: "The price component. NULL: the total."}
          - {name: month, data_type: date, description: The month's first day.}
          - &price {name: price_per_kwh, data_type: double, description: "The price, in the file's currency."}
          - *file_version

      - name: contracts
        description: One row per meter, contract and price component of each contracts file.
        columns:
          - *line
          - *meter_id
          - {name: first_day, data_type: date, description: The contract's first day.}
          - *component
          - {name: last_day, data_type: date, description: "Its last day. NULL: open-ended."}
          - {name: index, data_type: varchar, description: "The price index that price_per_kwh is added to, if any."}
          - *price
          - {name: fee_per_month, data_type: double, description: The fixed monthly fee.}
          - *file_version

  - name: study
    database: inputs
    description: The settings in study.toml, and the partitions being built.
    tables:
      - name: settings
        description: One row, with the scalar settings.
        columns:
          - {name: timezone, data_type: varchar, description: The study's time zone.}
          - {name: origin_minute, data_type: integer, description: The UTC minute at which local hours start.}
          - {name: first_day, data_type: date, description: The day before the first reading or observation.}
          - {name: last_day, data_type: date, description: The day after the last one.}
          - {name: thresholds_pct, data_type: "double[]", description: The mobility thresholds of severity levels.}
          - {name: supply_c, data_type: double, description: "Hot-water supply temperature, C."}
          - {name: heat_capacity_j_per_m3_k, data_type: double, description: Volumetric heat capacity of water.}
          - {name: cold_water_slope, data_type: double, description: Slope of cold-water on air temperature.}
          - {name: cold_water_intercept_c, data_type: double, description: "The intercept of that model, C."}
          - {name: coldest_water_c, data_type: double, description: "Minimum cold-water temperature, C."}
          - {name: warmest_water_c, data_type: double, description: "Maximum cold-water temperature, C."}
          - {name: cap_quantile, data_type: double, description: The quantile at which hourly volumes are capped.}
          - {name: shutdown_hours, data_type: bigint, description: The minimum run of zeros that is a shutdown.}

      - name: holidays
        description: One row per public holiday.
        columns:
          - {name: holiday, data_type: date, description: The local date.}

      - name: source_timezones
        description: One row per time zone or fixed offset that a source uses.
        columns:
          - &source_timezone
            name: source_timezone
            data_type: varchar
            description: The source's `clock` setting, by default the study's time zone.
          - {name: zone, data_type: varchar, description: "Its IANA name, or UTC for a fixed offset."}
          - {name: fixed_offset_minutes, data_type: integer, description: "The fixed offset, or else 0."}

      - name: building_classes
        description: One row per building type whose class study.toml overrides.
        columns:
          - {name: building_type, data_type: varchar, description: "The type, in lower case."}
          - {name: building_class, data_type: varchar, description: "residential, commercial or other."}

      - name: reading_files
        description: One row per active version of a readings file, whether or not the batch reads it.
        columns:
          - *file_version
          - {name: row_count, data_type: bigint, description: The number of landed rows.}
          - {name: value_total, data_type: double, description: The sum of their values.}
          - {name: source_file, data_type: varchar, description: The path of the input file.}
          - {name: commodity, data_type: varchar, description: The commodity of rows that state none.}
          - *source_timezone
          - {name: unit_scale, data_type: double, description: "The factor to kWh or m3, per hour for a rate."}
          - {name: is_rate, data_type: boolean, description: The values are mean power or flow.}
          - {name: is_interval_end, data_type: boolean, description: A timestamp is the end of its interval.}
          - {name: is_register, data_type: boolean, description: The values are reads of a cumulative register.}
          - {name: is_newest_first, data_type: boolean, description: The rows are in descending time order.}
          - {name: min_interval_minutes, data_type: integer, description: The minimum spacing of timestamps.}

      - name: weather_files
        description: One row per active version of a weather file.
        columns:
          - *file_version
          - *source_timezone

      - name: missing_values
        description: One row per readings file and sentinel in its `missing` setting.
        columns:
          - *file_version
          - {name: value, data_type: double, description: The value that denotes a missing reading.}

      - name: partitions
        description: One row per hash bucket of each partition being built.
        columns:
          - {name: partition_key, data_type: smallint, description: The partition's index in the batch.}
          - {name: month, data_type: date, description: The first day of its month.}
          - {name: hash_bucket, data_type: tinyint, description: A hash bucket of meter ids that it contains.}
