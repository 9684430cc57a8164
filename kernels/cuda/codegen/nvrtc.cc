#include "kernels/cuda/codegen/nvrtc.h"

#if defined(TENSORD_HAVE_TOOLKIT) && __has_include(<nvrtc.h>)

#include <nvrtc.h>

#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "kernels/cuda/shared_library.h"
#include "kernels/tensor/error.h"

namespace tensord::cuda {
namespace {

struct Header {
  const char* name;
  const char* text;
};

constexpr Header kHeaders[] = {
#include "embedded_headers.inc"
};

struct Nvrtc {
  SharedLibrary library{"libnvrtc.so.13"};
  TENSORD_IMPORT(error_string, nvrtcGetErrorString);
  TENSORD_IMPORT(create, nvrtcCreateProgram);
  TENSORD_IMPORT(destroy, nvrtcDestroyProgram);
  TENSORD_IMPORT(compile, nvrtcCompileProgram);
  TENSORD_IMPORT(log_size, nvrtcGetProgramLogSize);
  TENSORD_IMPORT(log, nvrtcGetProgramLog);
  TENSORD_IMPORT(cubin_size, nvrtcGetCUBINSize);
  TENSORD_IMPORT(cubin, nvrtcGetCUBIN);

  absl::Status Check(nvrtcResult result, std::string_view detail = "") const {
    if (result == NVRTC_SUCCESS) return absl::OkStatus();
    // After these, no other source would fare better.
    const bool unusable =
        result == NVRTC_ERROR_INVALID_OPTION || result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE;
    return {unusable ? absl::StatusCode::kNotFound : absl::StatusCode::kInternal,
            absl::StrCat(error_string(result), " ", detail)};
  }

  std::string Log(nvrtcProgram program) const {
    size_t size = 0;  // With a final zero.
    if (log_size(program, &size) != NVRTC_SUCCESS || size == 0) return "";
    std::string text(size, '\0');
    return log(program, text.data()) == NVRTC_SUCCESS ? text.substr(0, size - 1) : "";
  }
};

}  // namespace

absl::StatusOr<std::string> CompileWithNvrtc(const std::string& source, int architecture) {
  static const absl::NoDestructor<Nvrtc> kNvrtc;
  TD_RETURN_IF_ERROR(kNvrtc->library.status());

  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : kHeaders) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  TD_RETURN_IF_ERROR(
      kNvrtc->Check(kNvrtc->create(&program, source.c_str(), "generated.cu",
                                   static_cast<int>(names.size()), texts.data(), names.data())));
  const absl::Cleanup destroy = [&] { kNvrtc->destroy(&program); };

  // A real architecture gives a cubin, which a driver older than NVRTC loads too. Without
  // contraction the kernel rounds as the interpreter does.
  const std::string target = absl::StrCat("--gpu-architecture=sm_", architecture);
  const char* const options[] = {target.c_str(), "--std=c++20", "--fmad=false",
                                 "--device-as-default-execution-space"};
  const nvrtcResult result = kNvrtc->compile(program, std::size(options), options);
  TD_RETURN_IF_ERROR(kNvrtc->Check(result, kNvrtc->Log(program)));

  size_t size = 0;
  TD_RETURN_IF_ERROR(kNvrtc->Check(kNvrtc->cubin_size(program, &size)));
  std::string cubin(size, '\0');
  TD_RETURN_IF_ERROR(kNvrtc->Check(kNvrtc->cubin(program, cubin.data())));
  return cubin;
}

}  // namespace tensord::cuda

#else

namespace tensord::cuda {

absl::StatusOr<std::string> CompileWithNvrtc(const std::string& /*source*/, int /*architecture*/) {
  return absl::NotFoundError("this build was made without NVRTC's header");
}

}  // namespace tensord::cuda

#endif
