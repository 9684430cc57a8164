# Parsing Abseil and the standard library is most of the time that a source file takes to compile.
# A precompiled header serves only files with its own optimisation level, so there is one for each.

set(common_headers
  <algorithm> <array> <atomic> <bit> <cmath> <cstring> <deque> <functional> <map>
  <memory> <numeric> <optional> <ranges> <string> <variant> <vector>
  <absl/container/flat_hash_map.h> <absl/container/inlined_vector.h>
  <absl/functional/any_invocable.h> <absl/functional/function_ref.h> <absl/status/statusor.h>
  <absl/strings/str_cat.h> <absl/strings/str_join.h> <absl/synchronization/mutex.h>
  <absl/time/time.h>)
if(first_header)
  list(PREPEND common_headers <cmake/unsanitized_libraries.h>)
  # No test spends its time in these, and optimising them under a sanitizer takes minutes.
  foreach(name cuda_device durable grpc_protos main models options rpc runtime schedule store telemetry)
    target_compile_options(tensord_${name} PRIVATE -O0)
  endforeach()
  # Unoptimised code would check every use of a member; it does no arithmetic on raw memory.
  if(TENSORD_SANITIZE MATCHES undefined)
    set(O0_options -fno-sanitize=alignment,pointer-overflow)
  endif()
endif()

# Makes `target` use the header for `level`, which is "default" or the name in an option such as -Os.
function(tensord_use_precompiled target level)
  set(owner tensord_precompiled_${level})
  if(NOT TARGET ${owner})
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cc CONTENT "")
    add_library(${owner} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/precompiled.cc)
    target_link_libraries(${owner} PRIVATE absl::config Threads::Threads)
    if(NOT level STREQUAL default)
      target_compile_options(${owner} PRIVATE -${level} ${${level}_options})
    endif()
    target_precompile_headers(${owner} PRIVATE ${common_headers})
  endif()
  target_precompile_headers(${target} REUSE_FROM ${owner})
endfunction()

# Goes through the targets of `folder` and below, once they all exist.
function(tensord_precompile folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    get_target_property(sources ${target} SOURCES)
    get_target_property(options ${target} COMPILE_OPTIONS)
    if(type MATCHES "UTILITY|INTERFACE" OR NOT sources)
      continue()
    elseif(target MATCHES "allocator|_emulation$")
      if(first_header)
        target_compile_options(${target} PRIVATE "SHELL:-include ${first_header}")
      endif()
      continue()
    elseif(type STREQUAL EXECUTABLE)
      # The header was compiled with -fPIC, and does not serve -fPIE.
      set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
      target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fPIC>)
    endif()
    # Kernels are free of Abseil, and so is the header that nvcc would have to read.
    list(FILTER sources INCLUDE REGEX "\\.cu$")
    if(sources)
      set_source_files_properties(${sources} TARGET_DIRECTORY ${target}
        PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
    # ccache then need not expand the header to see what a file holds.
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fpch-preprocess>)
    if("-O0" IN_LIST options)
      target_compile_options(${target} PRIVATE ${O0_options})
    endif()
    if(target STREQUAL tensord_rpc)
      target_precompile_headers(${target} PRIVATE ${common_headers}
        <google/protobuf/struct.pb.h> <grpcpp/generic/callback_generic_service.h> <grpcpp/grpcpp.h>)
    elseif(options MATCHES "(^|;)-(O[0s])(;|$)")
      tensord_use_precompiled(${target} ${CMAKE_MATCH_2})
    else()
      tensord_use_precompiled(${target} default)
    endif()
  endforeach()
  get_directory_property(subfolders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(subfolder IN LISTS subfolders)
    tensord_precompile(${subfolder})
  endforeach()
endfunction()
