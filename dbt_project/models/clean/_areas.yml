models:
  - name: areas
    description: One row per area and variable of the areas files, their crosswalks and rasters.
    columns:
      - &area_id {name: area_id, description: The area.}
      - {name: variable, description: "The column's name, in lower case."}
      - {name: value, description: "Its value. Through a crosswalk, counts are summed and rates averaged."}

  - name: income
    description: One row per area, tax year and income bracket.
    columns:
      - *area_id
      - {name: year, description: The tax year.}
      - {name: bracket, description: The income bracket.}
      - {name: share, description: "The bracket's share of the area's reported taxpayers, 0 to 1."}
      - {name: mean_income, description: Mean income within the bracket.}
      - {name: taxpayers, description: Taxpayers in the bracket. NULL where suppressed.}
      - {name: total_income, description: Their total income.}
    data_tests:
      - unique_combination:
          name: one_income_per_area_year_and_bracket
          description: clean.income has one row per area, year and bracket.
          arguments:
            columns: area_id, year, bracket
          config:
            meta:
              failure_unit: duplicated combination(s) of area, year and bracket
              remedy: Remove the repeated rows from the income file.
      - expression_is_true:
          name: income_share_is_a_share
          description: Each income bracket's share of taxpayers is between 0 and 1.
          arguments:
            expression: share is null or share between 0 and 1
          config:
            meta:
              failure_unit: bracket(s) with a share outside 0 to 1
              remedy: Correct the negative taxpayer counts in the income file.

  - name: mobility
    description: One row per area and day of a mobility report.
    columns:
      - *area_id
      - &date {name: date, description: The local date.}
      - {name: retail_recreation_pct, description: "Change in retail and leisure visits, %. NULL: suppressed."}
      - {name: transit_pct, description: "Change in visits to stations, %. NULL: suppressed."}
    data_tests:
      - unique_combination:
          name: one_mobility_per_area_and_day
          description: clean.mobility has one row per area and day.
          arguments:
            columns: area_id, date
          config:
            meta:
              failure_unit: duplicated combination(s) of area and day
              remedy: The cleaning rules should prevent this, so report it as a bug.

  - name: severity_labels
    description: One row per area and day, up to the end of its mobility series.
    columns:
      - *area_id
      - *date
      - name: label_level
        description: "0 (normal) to 5, from the decline in mobility. NULL: unknown."
    data_tests:
      - expression_is_true:
          name: labels_run_from_0_to_5
          description: Each severity label is between 0 and 5.
          arguments:
            expression: label_level is null or label_level between 0 and 5
          config:
            meta:
              failure_unit: label(s) outside 0 to 5
              remedy: The cleaning rules should prevent this, so report it as a bug.

  - name: prices
    description: One row per month, for a meter or for all of them.
    columns:
      - {name: meter_id, description: "The meter. NULL: every meter without a price of its own."}
      - {name: month, description: The month's first day.}
      - {name: price_per_kwh, description: "The billed price of electricity, in the file's currency."}
      - {name: basis, description: "given, or contract: computed from the meter's contracts."}
    data_tests:
      - unique_combination:
          name: one_price_per_meter_and_month
          description: clean.prices has one row per meter and month.
          arguments:
            columns: meter_id, month
          config:
            meta:
              failure_unit: duplicated combination(s) of meter and month
              remedy: The cleaning rules should prevent this, so report it as a bug.
