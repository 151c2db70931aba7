import subprocess
import sys


def test_findings_module_imports_no_plotting_or_templating_library():
    script = "import sys, meterhouse.orchestration.report.findings; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert {"matplotlib", "scipy", "jinja2"}.isdisjoint(output.split())
