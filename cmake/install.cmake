# `cmake --install`: the two programs, and the client library with its CMake package. They find gRPC
# and their other libraries where the build did; `./dev package` makes an archive that has them.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set_target_properties(tensord tensorctl tensord_client PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
# A linker with a sysroot, as conda's has, would look for that run path within it.
get_target_property(grpc_library gRPC::grpc++ LOCATION)
cmake_path(GET grpc_library PARENT_PATH grpc_folder)
target_link_options(tensord_client INTERFACE $<INSTALL_INTERFACE:-Wl,-rpath-link=${grpc_folder}>)
install(TARGETS tensord tensorctl)
install(TARGETS tensord_client EXPORT tensord INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY client/cpp/include/ TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensord)
install(EXPORT tensord NAMESPACE tensord:: FILE tensordConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tensordConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensordConfigVersion.cmake DESTINATION ${package_folder})
