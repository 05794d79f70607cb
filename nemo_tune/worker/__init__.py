"""Inside the job: build the recipe, apply the settings, train.

This package is shipped to the job under another name. So it uses relative imports, the syntax
of Python 3.10, and nothing but the standard library and what comes with NeMo.
"""
