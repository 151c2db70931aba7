"""One module for each stage, which selects its visible results and phrases its findings.

Every publication imports this package, so it must not import Matplotlib, SciPy or Jinja.
"""
