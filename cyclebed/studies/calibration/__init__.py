"""The parts of `validate` and `calibrate`: rows are read, simulated, scored and fitted."""
