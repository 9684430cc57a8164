# Left out of `all`, so that other presets only give these files to the linters.
add_library(tensord_tsan_edges OBJECT EXCLUDE_FROM_ALL
  tsan/abseil.cc tsan/grpc.cc tsan/uninstrumented.cc)
target_link_libraries(tensord_tsan_edges PUBLIC gRPC::grpc++ absl::synchronization ${CMAKE_DL_LIBS})
set_target_properties(tensord_tsan_edges PROPERTIES CXX_VISIBILITY_PRESET default)
target_compile_options(tensord_tsan_edges PRIVATE -O0)
set_source_files_properties(tsan/uninstrumented.cc PROPERTIES
  COMPILE_OPTIONS "-O2;-fno-sanitize=all" SKIP_PRECOMPILE_HEADERS ON)
if(TENSORD_SANITIZE MATCHES thread)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/tsan/exports.map)
  foreach(server tensord tensord-emulated)
    target_link_libraries(${server} PRIVATE tensord_tsan_edges)
    target_link_options(${server} PRIVATE -rdynamic -Wl,--version-script=${exports})
    set_property(TARGET ${server} APPEND PROPERTY LINK_DEPENDS ${exports})
  endforeach()
endif()
