"""Inside a NeMo job: build the recipe, apply the settings, train."""
