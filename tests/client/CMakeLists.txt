# They need a server, so tests/service/test_cpp_client.py runs them.
add_executable(tensord_client_test client_test.cc own_stubs_test.cc)
target_link_libraries(tensord_client_test
  PRIVATE tensord::client tensord_protos GTest::gtest_main absl::config)
tensord_compile_quickly(tensord_client_test)

add_executable(tensord_client_shared_test shared_memory_test.cc)
target_link_libraries(tensord_client_shared_test PRIVATE tensord::client GTest::gtest_main)
tensord_compile_quickly(tensord_client_shared_test)
