"""What kernels are built from. Each primitive has a GPU form and a Python body for the simulator."""
