models:
  - name: calendar
    description: One row per hour, with its local time and day type. Every stage uses it.
    columns:
      - name: hour_utc
        description: Start of the local hour, in UTC.
        data_tests:
          - unique:
              name: unique_calendar_hour_utc
              description: clean.calendar has one row per hour.
              config:
                meta:
                  failure_unit: duplicated hour(s)
                  remedy: The cleaning rules should prevent this, so report it as a bug.
      - {name: local_date, description: The date in the study's time zone.}
      - {name: local_hour, description: "The hour in that time zone, 0 to 23."}
      - {name: block, description: "The four-hour time block: 0 for 00:00 to 04:00 local time, up to 5."}
      - {name: weekday, description: Monday is 1.}
      - {name: day_of_year, description: 1 January is 1.}
      - {name: is_holiday, description: A public holiday of the study's `holidays`.}
      - {name: is_working_day, description: "Monday to Friday, and not a holiday."}

  - name: weather_hourly
    description: One row per area and hour that has weather.
    config:
      meta: {order_by: "area_id, hour_utc"}
    columns:
      - &area_id {name: area_id, description: The area.}
      - &hour_utc {name: hour_utc, description: "Start of the local hour, in UTC."}
      - {name: temperature_c, description: "Air temperature, C."}
      - {name: relative_humidity_pct, description: "Relative humidity, %."}
      - {name: dew_point_c, description: "Dew point, C."}
      - {name: wind_speed_ms, description: "Wind speed at 10 m, m/s."}
      - {name: irradiance_wm2, description: "Global horizontal irradiance, W/m2."}
      - {name: mean_radiant_temperature_c, description: "Mean radiant temperature, C, where a file provides it."}
      - &is_filled {name: is_filled, description: Interpolated across a gap of five hours or less.}

  - name: utci_hourly
    description: One row per area and hour, with the Universal Thermal Climate Index.
    config:
      meta: {order_by: "area_id, hour_utc"}
    columns:
      - *area_id
      - *hour_utc
      - {name: utci_c, description: "UTCI, C."}
      - {name: stress_category, description: "One of the ten UTCI categories, such as strong heat stress."}
      - name: basis
        description: given, computed, or computed with reference values for the inputs that it lists.
      - *is_filled
    data_tests:
      - unique_combination:
          name: one_utci_per_area_and_hour
          description: clean.utci_hourly has one row per area and hour.
          arguments:
            columns: area_id, hour_utc
          config:
            meta:
              failure_unit: duplicated combination(s) of area and hour
              remedy: The cleaning rules should prevent this, so report it as a bug.
      - expression_is_true:
          name: utci_is_plausible
          description: Each hourly UTCI is between -100 and 70 C.
          arguments:
            expression: utci_c between -100 and 70
          config:
            severity: warn
            meta:
              failure_unit: hour(s) with a UTCI outside -100 to 70 C
              failure_query: from clean.utci_hourly where utci_c not between -100 and 70
              remedy: Check the units and the missing-value codes of the weather file.
