"""One form of the API. `runtime` and `transport` hold all in which the two forms differ."""
