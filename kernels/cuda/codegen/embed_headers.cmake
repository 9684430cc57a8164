# Run as a script: writes to OUTPUT the name and the text of each header that NVRTC may ask for, as
# C++ initialisers. HEADERS are paths below ROOT.

function(embed name text)
  file(APPEND ${OUTPUT} "{\"${name}\", R\"header(${text})header\"},\n")
endfunction()

file(WRITE ${OUTPUT} "")
foreach(name IN LISTS HEADERS)
  file(READ ${ROOT}/${name} text)
  if(name STREQUAL "kernels/tensor/dtype.h")
    # The rest of it needs strings.
    string(REGEX MATCH "enum class DType[^}]*}" enum "${text}")
    set(text "#pragma once\n#include <cstdint>\nnamespace tensord {\n${enum};\n}\n")
  endif()
  embed(${name} "${text}")
endforeach()
foreach(name cstddef cstdint cstring math.h type_traits)
  embed(${name} "#include \"kernels/cuda/codegen/standard_library.cuh\"\n")
endforeach()
