find_package(OpenSSL REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(tensord_access ${sources})
target_link_libraries(tensord_access
  PUBLIC tensord_tensor
  PRIVATE tensord_formats tensord_options tensord_telemetry OpenSSL::Crypto OpenSSL::SSL
          tomlplusplus::tomlplusplus)
tensord_compile_quickly(tensord_access)
