# Generated from _async/__init__.py by `make generate`. Do not edit.
"""One form of the API. `runtime` and `transport` hold all in which the two forms differ."""
