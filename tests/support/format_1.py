"""Access to the study that release 0.1.0 stored. See tests/fixtures/README.md."""

import json
import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "format_1_study.tar.xz"


def extract_format_1_study(directory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory)
    return directory


def read_manifest_json(study_directory):
    return json.loads((study_directory / ".meterhouse/manifest.json").read_text())
