"""The simulation core. It knows no vendor and no device."""
