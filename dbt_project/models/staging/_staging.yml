models:
  - name: stg_readings
    description: One row per landed reading, with its source's commodity, time zone and missing values.
  - name: stg_weather
    description: One row per landed weather observation, with its source's time zone.
  - name: stg_meters
    description: One row per meter and attribute, from the latest file that has a value.
  - name: stg_areas
    description: One row per area, variable and tract mapped to it, from the latest file that has a value.
  - name: stg_mobility
    description: One row per area and day, from the latest file that has a value.
  - name: stg_income
    description: One row per area, year and bracket, from the latest file that has the year.
  - name: stg_prices
    description: One row per meter or price index and month, with the sum of each component's latest price.
  - name: stg_contracts
    description: One row per meter, contract and price component, from the latest file that has the contract.
