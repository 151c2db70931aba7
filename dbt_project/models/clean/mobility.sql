with area_sources as (
    {{ map_areas_to_source(ref('stg_mobility')) }}
)

select
    area_sources.area_id,
    mobility.date,
    mobility.retail_recreation_pct,
    mobility.transit_pct
from area_sources
inner join {{ ref('stg_mobility') }} as mobility on area_sources.source_area_id is not distinct from mobility.area_id
