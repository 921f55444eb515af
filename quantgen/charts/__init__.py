"""Plotly figures. Internal: results offer them as `plot()`, and import them only then."""
