"""What several runs say together: pooled replications, the rows of a sweep, and differences."""
