models:
  - name: meter_4hourly
    description: One row per meter, commodity, local day and four-hour time block that has readings.
    config:
      meta: {partitioned: true, meter_series: true}
    columns:
      - &meter_id {name: meter_id, description: The meter.}
      - &commodity {name: commodity, description: As in clean.meter_hourly.}
      - &local_date {name: local_date, description: The date in the study's time zone.}
      - &block {name: block, description: "The four-hour time block: 0 for 00:00 to 04:00 local time, up to 5."}
      - &consumption {name: consumption, description: "Metered kWh or m3. Gaps are not imputed."}
      - &coverage {name: coverage, description: "Share of the period that readings cover, 0 to 1."}
      - {name: hours, description: "Duration of the time block: 4, or 3 or 5 at a daylight-saving transition."}
      - &interval {name: interval_minutes, description: The longest interval among its readings.}
    data_tests:
      - expression_is_true:
          name: block_coverage_is_a_share
          description: Each four-hour time block has a coverage above 0 and at most 1.
          arguments:
            expression: coverage > 0 and coverage <= 1
          config:
            meta:
              failure_unit: time block(s) with an invalid coverage
              remedy: The cleaning rules should prevent this, so report it as a bug.

  - name: meter_daily
    description: One row per meter, commodity and local day that has readings.
    config:
      meta: {partitioned: true, meter_series: true}
    columns:
      - *meter_id
      - *commodity
      - *local_date
      - *consumption
      - *coverage
      - *interval
      - {name: lowest_hour, description: Consumption in the day's lowest hour.}
      - {name: peak_hour, description: Consumption in the day's highest hour.}
    data_tests:
      - expression_is_true:
          name: day_coverage_is_a_share
          description: Each day has a coverage above 0 and at most 1.
          arguments:
            expression: coverage > 0 and coverage <= 1
          config:
            meta:
              failure_unit: day(s) with an invalid coverage
              remedy: The cleaning rules should prevent this, so report it as a bug.

  - name: weather_4hourly
    description: One row per area, local day and four-hour time block with three hours of UTCI or more.
    columns:
      - &area_id {name: area_id, description: The area.}
      - *local_date
      - *block
      - &utci {name: utci_c, description: "Mean Universal Thermal Climate Index, C."}
      - {name: utci_24h_c, description: "Mean UTCI of the 24 hours up to the time block's end, C."}
      - &working {name: is_working_day, description: "Monday to Friday, and not a holiday."}
      - &basis {name: basis, description: "As in clean.utci_hourly, for the hour with the most defaulted inputs."}

  - name: weather_daily
    description: One row per area and local day with 20 hours of temperature or more.
    columns:
      - *area_id
      - *local_date
      - {name: temperature_c, description: "Mean air temperature, C."}
      - *utci
      - *working
      - *basis

  - name: area_variables
    description: One row per area, variable and year, from the areas and income sources.
    columns:
      - *area_id
      - {name: year, description: The tax year. NULL for a variable from an areas file.}
      - {name: variable, description: "A column of an areas file, mean_income, or income_share:<bracket>."}
      - {name: value, description: Its value.}
