file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(tensord_cpu ${sources})
target_link_libraries(tensord_cpu PUBLIC tensord_runtime hwy::hwy PRIVATE hwy::hwy_contrib)
if(dnnl_FOUND)
  target_link_libraries(tensord_cpu PRIVATE DNNL::dnnl)
  target_compile_definitions(tensord_cpu PUBLIC TENSORD_HAVE_ONEDNN)
endif()
# Plain loops are written to be vectorised, which -O2 does only when their length is known.
target_compile_options(tensord_cpu PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
# For the loops that ask GCC to interleave their instructions.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(map/float32_loops.cc PROPERTIES
    COMPILE_OPTIONS "--param=sched-pressure-algorithm=2")
endif()
# Leaves SSE2, AVX2 and AVX-512 on x86, and NEON on Arm: the others add no instruction that these
# loops use, and each target costs as much to compile. Public, so that tests list the same targets.
set(unused "HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE|HWY_NEON_BF16")
target_compile_definitions(tensord_cpu PUBLIC "HWY_DISABLED_TARGETS=(${unused})")
if(TENSORD_SANITIZE MATCHES address)
  # Tracking the scope of every inlined vector takes most of the time to compile these.
  target_compile_options(tensord_cpu PRIVATE -fno-sanitize-address-use-after-scope)
endif()
