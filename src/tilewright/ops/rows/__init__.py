"""Operators on rows: a function of one row is traced to a graph, which is tiled and written out."""
