"""Times Lockstep beside other attention libraries, and draws the chart of the README."""
