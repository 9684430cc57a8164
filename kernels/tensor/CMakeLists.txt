add_library(tensord_tensor cgroup.cc dtype.cc error.cc host_memory.cc shape.cc)
target_link_libraries(tensord_tensor PUBLIC
  absl::flat_hash_map absl::inlined_vector absl::status absl::statusor absl::str_format
  absl::strings absl::synchronization absl::time Threads::Threads)
