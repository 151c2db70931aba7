select
    meter_id,
    commodity,
    cast(coalesce(sum(accepted_readings), 0) + coalesce(sum(rejected_readings), 0) as bigint) as readings,
    -- A footer row, such as "Total", has text in the id column but no timestamp.
    meter_id is not null and readings > coalesce(sum(undated_readings), 0) as is_meter,
    {% for category in ['rejected', 'conflicting', 'unreadable', 'nonexistent'] %}
        cast(coalesce(sum({{ category }}_readings), 0) as bigint) as {{ category }}_readings,
    {% endfor %}
    coalesce(sum(accepted_value), 0) + coalesce(sum(rejected_value), 0) as value_total,
    {% for grain in ['accepted', 'hourly', 'time_block', 'daily'] %}
        coalesce(sum({{ grain }}_total), 0) as {{ grain }}_total,
    {% endfor %}
    1e-4 + 1e-7 * coalesce(sum(absolute_total), 0) as tolerance
from {{ ref('meter_months') }}
group by meter_id, commodity
