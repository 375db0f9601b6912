"""What drives the machines: arrivals, served models and host code."""
