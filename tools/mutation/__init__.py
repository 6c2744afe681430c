"""Plants faults in a scratch copy, to show that `lockstep check` catches them."""
