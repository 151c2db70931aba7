"""Readers of weather, areas, income and mobility, on published data."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

from benchmarks.support.paths import DATA_DIRECTORY
from tests.integration.ingest.geodata_builders import build_netcdf, requires_geo_extra
from tests.support.studies import expect_error, requires_real_data
from tests.unit.ingest.helpers import index_area_values, ingest_file, ingest_weather

pytestmark = [
    requires_real_data,
    pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:rasterio"),
]


@pytest.mark.parametrize(
    ("file_format", "pattern", "row_count", "first_hour_utc", "first_values"),
    [
        ("noaa_isd", "isd_global*", 11_568, (2023, 1, 1, 0), (24, 20, 2.1)),
        ("noaa_isd_lite", "isd_lite*", None, (2014, 1, 1, 1), (-1.1, -4.2, 2.6)),
        ("epw", "Camp*", 8760, (2018, 1, 1, 6), (-3.3, -6.76497, 3.6)),
        # The offset is UTC-5 even in September. Wind speed is in km/h, at 100 m.
        ("open_meteo", "*W11m.csv", 720, (2025, 9, 1, 5), (18.8, None, 0.75 * 2.3 / 3.6)),
        # The offset is UTC-4 even in January. Temperature is in Fahrenheit.
        ("open_meteo", "*W51m.csv", None, (2024, 1, 1, 4), (2.9 / 1.8, None, None)),
    ],
)
def test_weather_converts_to_utc_and_standard_units(
    tmp_path, file_format, pattern, row_count, first_hour_utc, first_values
):
    rows = ingest_weather(tmp_path, file_format, next((DATA_DIRECTORY / "weather").glob(pattern)))
    assert rows["utc"][0] == datetime(*first_hour_utc)
    assert rows["temperature_c", "dew_point_c", "wind_speed_ms"].row(0) == pytest.approx(
        first_values
    )
    assert len(rows) == (row_count or len(rows))
    if file_format == "epw":
        # Solar noon in Austin is at 18:31 UTC.
        hour_midpoint = pl.col("utc").dt.hour().replace(0, 24) + 0.5
        weighted_sum = rows.select(hour_midpoint.dot("irradiance_wm2")).item()
        assert weighted_sum / rows["irradiance_wm2"].sum() == pytest.approx(18.5, abs=0.45)


@requires_geo_extra
def test_monthly_era5_is_rejected(tmp_path):
    with expect_error("unsupported_interval", "672 hours or more apart"):
        ingest_weather(tmp_path, "netcdf", DATA_DIRECTORY / "weather/era5_t2m.nc")


@requires_geo_extra
def test_grid_is_averaged_for_each_ligurian_municipality(tmp_path):
    longitudes, latitudes = np.arange(7.25, 10.5, 0.25), np.arange(45, 43.4, -0.25)
    polygons = DATA_DIRECTORY / "income_italy/liguria_municipalities.geojson"
    options = f'polygons = "{polygons}"\npolygon_id = "com_istat_code"'
    grid = build_netcdf(longitudes, latitudes, t2m=[[273.15 + longitudes]])
    rows = ingest_weather(tmp_path, "netcdf", grid, options, name="era5.nc")
    assert len(rows) == 234
    genoa = rows.filter(area_id="010025")
    assert genoa["temperature_c"].item() == pytest.approx(8.9, abs=0.05)


def test_svi_preserves_population_and_nulls_missing_value_codes(tmp_path):
    texas = ingest_file(tmp_path, "areas", DATA_DIRECTORY / "svi/Texas.csv.gz", 'format = "svi"')
    assert texas.filter(variable="e_totpop")["value"].sum() == 27_885_195
    assert texas["value"].min() == 0
    assert index_area_values(texas)["48001950100", "rpl_themes"] == 0.4965
    path, options = (
        DATA_DIRECTORY / "svi/SVI2018_US_COUNTY.csv.gz",
        'format = "svi"\nvariables = ["E_PCI"]',
    )
    counties = index_area_values(ingest_file(tmp_path, "areas", path, options))
    assert counties["35039", "e_pci"] is None
    assert counties["01001", "e_pci"] > 10_000


@requires_geo_extra
def test_crosswalk_preserves_travis_county_population(tmp_path):
    """The crosswalk is computed from polygon overlaps, as a substitute for HUD's file."""
    import shapely

    from meterhouse.orchestration.ingest.reference_data.polygons import read_polygons

    directory = DATA_DIRECTORY / "austin"
    zip_codes = read_polygons(directory, "zip_geometries.geojson", "ZIP", "EPSG:4326")
    tracts = read_polygons(directory, "Travis_County_2018_bg.gpkg", "TRACTCE", "EPSG:4326")
    lines = ["ZIP,TRACT,RES_RATIO"]
    for tract, geometry in tracts.items():
        overlaps = shapely.area(shapely.intersection(geometry, list(zip_codes.values())))
        ratios = zip(zip_codes, overlaps / overlaps.sum(), strict=True)
        lines += [f"{zip_code},48453{tract},{ratio}" for zip_code, ratio in ratios if ratio]
    options = """crosswalk = "hud.csv"
        columns = { area_id = "GEOID", people = "B03002_001E", hispanic = "B03002_012E" }
        counts = ["people"]\nshares = ["hispanic"]\npopulation = "people"
    """
    path = directory / "Travis_County_2018_bg_rawdata.csv.gz"
    rows = ingest_file(
        tmp_path, "areas", path, options, auxiliary_files={"hud.csv": "\n".join(lines)}
    )
    counts, shares = rows.filter(variable="people"), rows.filter(variable="hispanic_share")
    expected = pl.read_csv(path, columns=["B03002_001E", "B03002_012E"]).sum()
    assert counts["value"].dot(counts["ratio"]) == pytest.approx(expected["B03002_001E"].item())
    assert shares["value"].dot(shares["weight"]) == pytest.approx(expected["B03002_012E"].item())


@requires_geo_extra
def test_raster_sum_equals_known_built_surface_of_belgium(tmp_path):
    options = f"""format = "raster"
        variable = "built"
        polygons = "{DATA_DIRECTORY / "rasters/units_belgium.gpkg"}"
        polygon_id = "GID_4"
        statistics = ["sum"]
    """
    rows = ingest_file(tmp_path, "areas", DATA_DIRECTORY / "rasters/BUILT_S.tif", options)
    # Two of the 581 polygons contain no cell centre.
    assert (len(rows), rows["value"].sum()) == (579, 1_514_635_534)


@pytest.mark.parametrize(
    ("name", "area_count", "area_id", "lowest_bracket"),
    [
        ("comunale_CSV_2018", 7915, "028001", (3453, 16_321_738)),
        ("comunale_CSV_2020", 7903, "028001", (3641, 16_870_880)),
        ("subcomunale_CSV_2020", 609, "15121", (10_602, 51_376_311)),
        ("subcomunale_CSV_2021", 608, "15121", (10_426, 48_448_234)),
    ],
)
def test_irpef_lands_eight_brackets_per_area(tmp_path, name, area_count, area_id, lowest_bracket):
    path = next((DATA_DIRECTORY / "income_italy").glob(f"*base_{name}*"))
    rows = ingest_file(tmp_path, "income", path, 'format = "irpef"')
    assert len(rows) == 8 * area_count
    assert set(rows["area_id"].str.len_chars()) == {len(area_id)}
    area_rows = rows.filter(area_id=area_id)
    assert (
        area_rows.filter(bracket="0 to 10000")["taxpayers", "total_income"].row(0) == lowest_bracket
    )
    if "2018" in name:
        # The brackets omit suppressed cells, and taxpayers who declare no total income.
        assert 0.97 < rows["taxpayers"].sum() / 41_372_851 <= 1
        assert 0.97 < rows.filter(area_id="015146")["taxpayers"].sum() / 1_017_272 <= 1
        assert area_rows.filter(bracket="0 or less")["taxpayers"].item() is None


def ingest_google_report(directory, name_prefix, options=""):
    path = next((DATA_DIRECTORY / "mobility").glob(f"{name_prefix}*"))
    return ingest_file(directory, "mobility", path, f'format = "google"\n{options}')


@pytest.mark.parametrize(
    ("name_prefix", "options", "first_values"),
    [
        ("2020_IT", 'place = "Italy"', (3, 9)),
        ("2021_LT", 'place = "lt"', (-89, -79)),
        ("2020_US", 'place = "US-AL"', (5, 7)),
        ("Global", 'place = "Italy"', (3, 9)),
        ("GB", "", (-12, -12)),
    ],
)
def test_google_report_lands_one_row_per_date(tmp_path, name_prefix, options, first_values):
    rows = ingest_google_report(tmp_path, name_prefix, options)
    assert rows["retail_recreation_pct", "transit_pct"].row(0) == first_values
    assert rows["date"].is_unique().all()
    assert rows["date"].is_sorted()


def test_google_county_excludes_its_districts_and_blank_is_null(tmp_path):
    options = 'places = { a = "Kaunas County", b = "Kaunas County/Prienai District Municipality" }'
    rows = ingest_google_report(tmp_path, "2020_LT", options)
    assert dict(rows["area_id"].value_counts().rows()) == {"a": 321, "b": 258}
    assert rows.filter(area_id="b")["transit_pct"].null_count() > 0


@pytest.mark.parametrize(
    ("name_prefix", "options", "message_parts"),
    [
        ("2020_LT", "", ["places. Select one"]),
        ("2020_LT", 'place = "Kaunas"', ['no place "Kaunas"', "Kaunas City Municipality"]),
        ("Global", 'place = "Washington County"', ["Use a full name"]),
    ],
)
def test_unknown_or_ambiguous_google_place_is_rejected(
    tmp_path, name_prefix, options, message_parts
):
    with expect_error("invalid_location", *message_parts):
        ingest_google_report(tmp_path, name_prefix, options)
