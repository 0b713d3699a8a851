"""The actor, the critic with its head families, and the normalizers."""
