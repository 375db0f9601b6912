"""FPGA cards: devices with compute units, memory banks and PCIe DMA, and their images."""
