"""The section of study.toml that configures the report."""

from pydantic import Field

from meterhouse.ml.core.config import Config


class MapConfig(Config):
    """The polygons of the report's choropleth maps."""

    path: str = Field(
        description="A GeoJSON file of the areas' polygons in longitude and latitude, "
        "absolute or relative to the study."
    )
    area_id: str = Field(
        default="area_id", description="The property of each feature that holds its area's id."
    )
