"""Helpers for tests that modify the built-in dbt project."""

import shutil

from meterhouse.orchestration.warehouse import project


def copy_builtin_project(output_directory, monkeypatch):
    """Make this process use a copy of the built-in project in `output_directory`, and return it."""
    shutil.copytree(project.PROJECT_DIRECTORY, output_directory)
    monkeypatch.setattr(project, "PROJECT_DIRECTORY", output_directory)
    return output_directory


def replace_text(path, old_text, new_text):
    """Replace the first occurrence of `old_text`, which must exist, in the file `path`."""
    text = path.read_text(encoding="utf-8")
    assert old_text in text
    path.write_text(text.replace(old_text, new_text, 1), encoding="utf-8")
