add_library(tensord_cpu
  bag_loops.cc context.cc converter.cc device.cc elementwise.cc gather_reduce.cc indices.cc
  kernels.cc math_loops.cc move_loops.cc pool.cc rows.cc strided_copy.cc thread_limit.cc)
target_link_libraries(tensord_cpu PUBLIC tensord_runtime hwy::hwy)
# Leaves SSE2, AVX2 and AVX-512 on x86, and NEON on Arm: the others add no instruction that these
# loops use, and each target costs as much to compile. Public, so that tests list the same targets.
target_compile_definitions(tensord_cpu PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE|HWY_NEON_BF16)")
if(TENSORD_SANITIZE MATCHES address)
  # Tracking the scope of every inlined vector takes most of the time to compile these.
  set_source_files_properties(bag_loops.cc math_loops.cc move_loops.cc PROPERTIES
    COMPILE_OPTIONS -fno-sanitize-address-use-after-scope)
endif()
