"""The loops of a stage that is a recurrence. `steps` has what its three forms share, and `build` picks one."""
