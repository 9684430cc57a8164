# Stands in for tensord_system_files in tensord-emulated.
add_library(tensord_failing_files OBJECT failing_files.cc)
target_link_libraries(tensord_failing_files PRIVATE tensord_durable)
target_compile_options(tensord_failing_files PRIVATE -O0)
