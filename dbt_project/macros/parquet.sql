{#
    Writes the model to out/ and creates a view of the files, so that tests read what is stored.

    A model with a `partition_key` column sets `meta.partitioned`. It gets a directory for each
    partition, a file with its columns and no rows, and the two views that `ref` chooses between.
    Any other model is sorted: by all its columns, or by `meta.order_by`, which is faster.
#}
{% materialization parquet, adapter='duckdb' %}
    {% set relation = this.incorporate(type='view') %}
    {% set path = 'out/' ~ this.schema ~ '.' ~ this.identifier %}
    {# The line break ends any trailing comment. #}
    {% set query = '(' ~ sql ~ '\n)' %}
    {{ run_hooks(pre_hooks) }}

    {% if is_partitioned(model) %}
        {% set copy_result = run_query(
            "copy " ~ query ~ " to '" ~ path ~ "' (format parquet, compression zstd, "
            ~ "compression_level 1, partition_by partition_key, overwrite)"
        ) %}
        {% call statement('main') %}
            copy (select * exclude (partition_key) from {{ query }} limit 0)
            to '{{ path }}.parquet' (format parquet, compression zstd);

            create or replace view {{ get_batch_relation(relation) }} as
            {% if copy_result.rows[0][0] > 0 %}
                from read_parquet('{{ path }}/*/*.parquet', hive_partitioning = true);
            {% else %}
                select *, 0::bigint as partition_key from '{{ path }}.parquet';
            {% endif %}

            create or replace view {{ relation }} as
            select * exclude (partition_key) from (
                from {{ get_batch_relation(relation) }}
                union all by name
                from inputs.stored_partitions.{{ model.name }}
            )
        {% endcall %}
    {% else %}
        {% call statement('main') %}
            copy (from {{ query }} order by {{ config.get('meta').get('order_by', 'all') }})
            to '{{ path }}.parquet' (format parquet, compression zstd);
            create or replace view {{ relation }} as from '{{ path }}.parquet'
        {% endcall %}
    {% endif %}

    {% do adapter.commit() %}
    {{ return({'relations': [relation]}) }}
{% endmaterialization %}
