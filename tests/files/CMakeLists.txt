tensord_test(files_test SOURCES files_test.cc LIBRARIES tensord_files)
