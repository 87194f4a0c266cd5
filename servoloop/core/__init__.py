"""The types that simulation and hardware share. Needs numpy and pydantic only."""
