"""The long run of checks on a machine with a GPU."""
