"""Write study files: for a recipe, or from CloudAI's files."""
