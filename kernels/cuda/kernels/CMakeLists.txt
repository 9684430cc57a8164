# The CUDA kernels.
