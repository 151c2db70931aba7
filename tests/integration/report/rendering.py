"""Rendering of a synthetic warehouse's page, and extraction of its visible text."""

from html.parser import HTMLParser

from meterhouse.orchestration.report.page import render_report
from meterhouse.orchestration.storage.sql import connect_duckdb
from tests.unit.report.synthetic_warehouse import build_config


def render_page(warehouse, study_directory, is_simulated=False, **config_overrides):
    """Write warehouse.duckdb and report.html in `study_directory`, and return the HTML."""
    database_path = study_directory / "warehouse.duckdb"
    with connect_duckdb(database_path) as database:
        warehouse.write_tables(database, is_simulated)
    html = render_report(database_path, build_config(warehouse.phase, **config_overrides))
    (study_directory / "report.html").write_text(html, encoding="utf-8")
    return html


def extract_text(html, section_id=None):
    """Return the visible text of the page or of one section, with ASCII minus signs."""
    fragment = html[html.index(f'<section id="{section_id}"' if section_id else "<body>") :]
    parser, text_nodes = HTMLParser(), []
    parser.handle_data = text_nodes.append
    parser.feed(fragment[: fragment.index("</section>")] if section_id else fragment)
    return " ".join(" ".join(text_nodes).replace("\N{MINUS SIGN}", "-").split())
