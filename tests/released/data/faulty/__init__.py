"""A package, so that the baseline's paths have a folder in them."""
