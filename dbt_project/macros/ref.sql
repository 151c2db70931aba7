{#
    A partitioned model has two relations. The one under its own name has all of history, and
    `<name>__batch` has the partitions being built, with their `partition_key`.

    `ref` returns the batch to another partitioned model, and to a blocking row-level test, which
    runs in every batch before the batch is stored. Every other caller gets all of history.
#}
{% macro ref() %}
    {% set relation = builtins.ref(*varargs, **kwargs) %}
    {% if execute and is_batch_reader(model) %}
        {% set parent = graph.nodes.get('model.meterhouse.' ~ varargs[-1]) %}
        {% if parent and is_partitioned(parent) %}
            {{ return(get_batch_relation(relation)) }}
        {% endif %}
    {% endif %}
    {{ return(relation) }}
{% endmacro %}

{% macro is_partitioned(node) %}
    {{ return(node.config.materialized == 'parquet' and node.config.meta.get('partitioned', false)) }}
{% endmacro %}

{% macro is_batch_reader(node) %}
    {% if node.resource_type == 'test' %}
        {{ return(target.name == 'batch' and 'row_level' in node.tags and node.config.severity | lower == 'error') }}
    {% endif %}
    {{ return(node.resource_type == 'model' and is_partitioned(node)) }}
{% endmacro %}

{% macro get_batch_relation(relation) %}
    {{ return(relation.incorporate(path={'identifier': relation.identifier ~ '__batch'})) }}
{% endmacro %}
