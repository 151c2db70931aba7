{# Selects the values of `columns`, a comma-separated list, that occur in more than one row. #}
{% test unique_combination(model, columns) %}
select {{ columns }} from {{ model }} group by all having count(*) > 1
{% endtest %}
