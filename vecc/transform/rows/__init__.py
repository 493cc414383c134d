"""Row stages: one kernel for all that shares a row or a group, and updates in place that need no copy."""
