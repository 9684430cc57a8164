find_package(GTest CONFIG REQUIRED)

# tensord_test(NAME SOURCES a.cc... LIBRARIES b...): a GoogleTest program that CTest runs.
function(tensord_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

add_subdirectory(kernels)
add_subdirectory(cpu)
add_subdirectory(emulation)
add_subdirectory(cuda)
add_subdirectory(engine)
add_subdirectory(client)
add_subdirectory(files)
add_subdirectory(service)
add_subdirectory(stress)
