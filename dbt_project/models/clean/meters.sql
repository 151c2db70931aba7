with attributes as (
    select
        meter_id,
    {% for name in ['area_id', 'building_type', 'floor_area_m2', 'occupants'] %}
        max(value) filter (where attribute = '{{ name }}') as {{ name }}{{ ',' if not loop.last }}
    {% endfor %}
    from {{ ref('stg_meters') }}
    group by meter_id
),

meter_ids as (
    select meter_id from attributes
    union
    select meter_id from {{ ref('meter_totals') }}
    where is_meter
),

joined as (
    select
        meter_ids.meter_id,
        attributes.* exclude (meter_id),
        regexp_replace(lower(attributes.building_type), '[_-]', ' ', 'g') as normalized_type
    from meter_ids
    left join attributes on meter_ids.meter_id = attributes.meter_id
),

classified as (
    select
        joined.meter_id,
        coalesce(joined.area_id, if(count(joined.area_id) over () = 0, 'all', 'unassigned')) as area_id,
        joined.building_type,
        case
            when overrides.building_class is not null then overrides.building_class
            when regexp_matches(
                joined.normalized_type,
                '\b(non ?(resid|domest)|nursing|care|industr|factory|(green|pump|boiler|power|club) ?house)'
            ) then 'other'
            when regexp_matches(
                joined.normalized_type,
                '\b(commerc|office|retail|shop|stores?\b|restaurant|cafe|hotel|warehouse|mall|(super)?market'
                || '|business|(public|guest) ?house\b)'
            ) then 'commercial'
            when regexp_matches(
                joined.normalized_type,
                '\b(resid|domest|(town)?house|housing|home|apartment|flat|dwelling|(multi|single) ?family|condo'
                || '|duplex|(semi)?detached|terrace|bungalow|maisonette|cottage|villa\b|unit\b)'
            ) then 'residential'
            else 'other'
        end as building_class,
        nullif(cast(joined.floor_area_m2 as double), 0) as floor_area_m2,
        nullif(cast(joined.occupants as double), 0) as occupants
    from joined
    left join {{ source('study', 'building_classes') }} as overrides
        on lower(joined.building_type) = overrides.building_type
)

select
    *,
    building_type is null or building_class = 'residential' as is_household
from classified
