# Two libraries, so that the fuzzers of tensorctl's files carry none of the server's counters.
add_library(tensord_fuzz_files files.cc target.cc)
target_link_libraries(tensord_fuzz_files PUBLIC tensord_files)

add_library(tensord_fuzz_server calls.cc message.cc models.cc server.cc tensors.cc)
target_link_libraries(tensord_fuzz_server
  PUBLIC tensord_fuzz_files tensord_cpu tensord_formats tensord_ops tensord_rpc)
set_source_files_properties(server.cc PROPERTIES
  COMPILE_DEFINITIONS TENSORD_FUZZ_MODELS="${CMAKE_CURRENT_SOURCE_DIR}/models")

# tests/service/test_fuzz.py runs it.
add_executable(tensord-fuzz-replay replay_main.cc)
target_link_libraries(tensord-fuzz-replay PRIVATE tensord_fuzz_server)

if(NOT TENSORD_FUZZ)
  foreach(target tensord_fuzz_files tensord_fuzz_server tensord-fuzz-replay)
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
  return()
endif()

add_custom_target(fuzzers)
foreach(target Run Chunks Kserve Onnx Npy Safetensors Csv)
  string(TOLOWER tensord-fuzz-${target} program)
  add_executable(${program} libfuzzer_main.cc)
  target_compile_definitions(${program} PRIVATE TENSORD_FUZZ_TARGET=${target}Target)
  target_link_options(${program} PRIVATE -fsanitize=fuzzer)
  if(target MATCHES "Npy|Csv")
    target_link_libraries(${program} PRIVATE tensord_fuzz_files)
  else()
    target_link_libraries(${program} PRIVATE tensord_fuzz_server)
  endif()
  add_dependencies(fuzzers ${program})
endforeach()
