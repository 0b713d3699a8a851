"""From a study file and flags to validated runs and ``plan.json``."""
