{# Selects the rows for which `expression` is false or NULL. It may use only that row's columns. #}
{% test expression_is_true(model, expression) %}
{{ config(tags=['row_level']) }}
select * from {{ model }} where ({{ expression }}) is not true
{% endtest %}
