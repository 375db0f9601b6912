"""The parts of `plan`: a trial of one fleet, and the searches over fleets and loads."""
