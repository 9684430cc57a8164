# Compiler and linker settings that every target shares.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

find_program(TENSORD_CCACHE ccache)
if(TENSORD_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${TENSORD_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${TENSORD_CCACHE})
endif()
find_program(TENSORD_MOLD ld.mold)
if(TENSORD_MOLD)
  get_filename_component(mold_folder ${TENSORD_MOLD} DIRECTORY)
  add_link_options(-B${mold_folder} -fuse-ld=mold)
endif()
add_link_options(-Wl,--as-needed)

include_directories(${PROJECT_SOURCE_DIR})
# The packaged Abseil was built with NDEBUG, and absl::Mutex does not link without it.
add_compile_definitions(NDEBUG)
# Without contraction into FMA, every vector target and the GPU round alike. GCC takes the unused
# part of an absl::InlinedVector for uninitialised wherever one is copied.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wno-maybe-uninitialized;-ffp-contract=off>")

if(TENSORD_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer")
  add_compile_options(-fsanitize=${TENSORD_SANITIZE} -fno-sanitize-recover=all)
  # GCC's null checks stop Abseil's hash tables from being constant expressions; ASan still
  # catches a null pointer that is used.
  add_compile_options(-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
  # These are slow to compile. ASan finds most of what they would, but not a cast to a wrong class.
  add_compile_options(-fno-sanitize=vptr,object-size)
  # A sanitizer build runs only where it is made, and has this machine's vector target alone.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-march=native>)
  add_compile_definitions(HWY_COMPILE_ONLY_STATIC)
  # Every source reads this first. A precompiled header must itself come first, so it brings it in.
  set(first_header ${CMAKE_CURRENT_LIST_DIR}/unsanitized_libraries.h)
  if(NOT TENSORD_PRECOMPILE)
    add_compile_options("SHELL:-include ${first_header}")
  endif()
  add_link_options(-fsanitize=${TENSORD_SANITIZE})
endif()

# For code that runs once for a plan, not once for a run: there is much of it, and it is not hot.
function(tensord_compile_quickly target)
  if(TENSORD_SANITIZE)
    target_compile_options(${target} PRIVATE -O0)
  else()
    target_compile_options(${target} PRIVATE -Os)
  endif()
endfunction()
