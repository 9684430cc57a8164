tensord_test(engine_test SOURCES plan_test.cc sharing_test.cc text_test.cc
  LIBRARIES tensord_cpu tensord_formats tensord_ops tensord_options tensord_schedule)
tensord_compile_quickly(engine_test)
