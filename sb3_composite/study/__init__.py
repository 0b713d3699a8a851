"""Studies: methods x tasks x seeds, from a plan to a report."""
