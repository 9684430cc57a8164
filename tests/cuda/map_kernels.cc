// EmulatedMapKernel and its kernels, which generate_map_kernels writes.
#include "map_kernels.inc"
