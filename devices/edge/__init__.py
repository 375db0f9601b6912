"""Cameras and edge boards: an NPU, image processors and CPU cores around one DRAM."""
