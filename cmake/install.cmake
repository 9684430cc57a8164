# `cmake --install`. The component `programs` is tensord and tensorctl; `client` is the C++ library
# with its CMake package. Each brings the libraries and licences that it takes from a conda
# environment, and then runs from any folder without it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

get_target_property(grpc_library gRPC::grpc++ LOCATION)
cmake_path(GET grpc_library PARENT_PATH grpc_folder)
cmake_path(GET grpc_folder PARENT_PATH environment)
set(bundled_libraries ${CMAKE_INSTALL_LIBDIR}/tensord)
set(third_party ${CMAKE_INSTALL_DOCDIR}/third-party)

# tensord_bundle(COMPONENT FILE...), for installed files that are named from the prefix.
function(tensord_bundle component)
  install(FILES LICENSE TYPE DOC COMPONENT ${component})
  if(NOT EXISTS ${environment}/conda-meta)
    return()
  endif()
  set(files ${ARGN})
  string(CONFIGURE [[
    set(paths "@bundled_libraries@;@third_party@;@files@")
    list(TRANSFORM paths PREPEND "${CMAKE_INSTALL_PREFIX}/" REGEX "^[^/]")
    list(TRANSFORM paths PREPEND "$ENV{DESTDIR}")
    list(POP_FRONT paths libraries licences)
    if(CMAKE_INSTALL_DO_STRIP)
      list(PREPEND paths "--strip=@CMAKE_STRIP@")
    endif()
    message(STATUS "Installing: ${libraries} and ${licences}")
    execute_process(
      COMMAND "@environment@/bin/python" "@PROJECT_SOURCE_DIR@/scripts/bundle.py"
              --environment "@environment@" --libraries "${libraries}" --licences "${licences}"
              ${paths}
      COMMAND_ERROR_IS_FATAL ANY)
  ]] code @ONLY)
  install(CODE "${code}" COMPONENT ${component})
endfunction()

if(EXISTS ${environment}/conda-meta)
  set(link_folder $<INSTALL_PREFIX>/${bundled_libraries})
else()
  # Libraries from anywhere else stay where they are.
  set_target_properties(tensord tensorctl tensord_client PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  set(link_folder ${grpc_folder})
endif()

install(TARGETS tensord tensorctl COMPONENT programs)
tensord_bundle(programs ${CMAKE_INSTALL_BINDIR}/tensord ${CMAKE_INSTALL_BINDIR}/tensorctl)

if(TENSORD_HAVE_CUDA)
  # The server holds CUDA's runtime. NVIDIA's installers, archives and packages differ in where
  # they put its licence.
  cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH toolkit)
  file(GLOB folders ${toolkit}/dist-info/nvidia_cuda_runtime-*/licenses
       ${toolkit}/../../nvidia_cuda_runtime-*/licenses
       /usr/share/doc/cuda-cudart-${CUDAToolkit_VERSION_MAJOR}-*
       /usr/share/licenses/cuda-cudart-${CUDAToolkit_VERSION_MAJOR}-*)
  find_file(TENSORD_CUDA_LICENSE NAMES EULA.txt License.txt LICENSE copyright
            PATHS ${toolkit} ${folders} NO_DEFAULT_PATH DOC "The licence of the CUDA toolkit")
  if(TENSORD_CUDA_LICENSE)
    install(FILES ${TENSORD_CUDA_LICENSE} DESTINATION ${third_party}/cuda-runtime
            COMPONENT programs)
  else()
    install(CODE [[message(FATAL_ERROR
      "CUDA's licence was not found. Configure with -DTENSORD_CUDA_LICENSE=FILE.")]]
      COMPONENT programs)
  endif()
endif()

# A linker with a sysroot, as conda's has, would look for the library's run path within it.
target_link_options(tensord_client INTERFACE $<INSTALL_INTERFACE:-Wl,-rpath-link=${link_folder}>)
install(TARGETS tensord_client EXPORT tensord COMPONENT client
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
tensord_bundle(client ${CMAKE_INSTALL_LIBDIR}/$<TARGET_FILE_NAME:tensord_client>)
install(DIRECTORY client/cpp/include/ TYPE INCLUDE COMPONENT client)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensord)
install(EXPORT tensord NAMESPACE tensord:: FILE tensordConfig.cmake DESTINATION ${package_folder}
        COMPONENT client)
write_basic_package_version_file(tensordConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensordConfigVersion.cmake DESTINATION ${package_folder}
        COMPONENT client)
