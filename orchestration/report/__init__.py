"""report.html and the sentences of results.findings, built from the published tables."""
