# It needs a server, so tests/service/test_cpp_client.py runs it.
add_executable(tensord_client_test client_test.cc own_stubs_test.cc)
target_link_libraries(tensord_client_test
  PRIVATE tensord::client tensord_protos GTest::gtest_main absl::config)
tensord_compile_quickly(tensord_client_test)
