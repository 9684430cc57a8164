# Tests in Python that go through this build's own programs. `./dev test` installs their packages;
# with plain CMake, `pip install -r tests/requirements.txt` does.
set(service_options --bin-dir=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
if(TENSORD_SANITIZE)
  list(APPEND service_options --sanitized)
endif()

file(GLOB service_tests CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS service_tests)
  get_filename_component(name ${file} NAME_WE)
  string(REGEX REPLACE "^test_" "service_" name ${name})
  # Python is looked up when the test runs, as .deps/python may appear after configuring.
  add_test(NAME ${name} COMMAND env python3 -m pytest --quiet ${file} ${service_options})
  set_tests_properties(${name} PROPERTIES
    LABELS service
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_SOURCE_DIR}/.deps/python/bin)
endforeach()
