models:
  - name: building_type_correlations
    description: One row per commodity and ordered pair of building types, with the correlation of their load profiles.
    columns:
      - {name: commodity, description: The metered commodity.}
      - {name: building_type, description: "The type in the meters file."}
      - {name: building_class, description: "Its class: residential, commercial or other."}
      - {name: other_type, description: The type that it is compared with.}
      - {name: other_class, description: That type's class.}
      - name: correlation
        description: Pearson's r of their mean load, by month, weekday or weekend, and four-hour time block.
      - {name: points, description: The number of such means that both types have.}
      - {name: meters, description: The maximum number of meters of building_type in one month.}
      - {name: class_correlation, description: The mean r of building_type with the types of other_class.}
      - name: fits_class
        description: >-
          No class_correlation exceeds that of building_type's own class by more than 0.1.
          NULL: it is the only type of its class.
    data_tests:
      - expression_is_true:
          name: building_types_fit_their_class
          description: >-
            Each building type's load profile correlates with those of its own class, within 0.1 of the
            best class.
          arguments:
            expression: fits_class is not false or building_class = 'other'
          config:
            severity: warn
            fail_calc: count(distinct building_type)
            meta:
              failure_unit: building type(s) that correlate better with another class
              failure_query: >-
                from marts.building_type_correlations where not fits_class and building_class <> 'other'
              remedy: If the class is wrong, set it under [building_classes] in study.toml.
