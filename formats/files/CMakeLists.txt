find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(tensord_files ${sources})
target_link_libraries(tensord_files PUBLIC tensord_basic_formats PRIVATE ZLIB::ZLIB)
