"""The adapter to SB3: the base class, policies, validation and persistence."""
