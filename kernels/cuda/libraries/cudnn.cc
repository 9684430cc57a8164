#include "kernels/cuda/libraries/library.h"

#if defined(TENSORD_HAVE_TOOLKIT) && __has_include(<cudnn.h>)
#include <cudnn.h>
#endif

#if defined(CUDNN_MAJOR) && CUDNN_MAJOR == 9

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "kernels/cuda/shared_library.h"
#include "kernels/tensor/error.h"

namespace tensord::cuda {
namespace {

constexpr size_t kMostWorkspaceBytes = size_t{256} << 20;

struct Functions {
  // The main library only passes calls on to these, and cannot report that one is missing.
  SharedLibrary parts[3] = {SharedLibrary("libcudnn_graph.so.9"),
                            SharedLibrary("libcudnn_ops.so.9"), SharedLibrary("libcudnn_cnn.so.9")};
  SharedLibrary library{"libcudnn.so.9"};
  TENSORD_IMPORT(error_string, cudnnGetErrorString);
  TENSORD_IMPORT(create, cudnnCreate);
  TENSORD_IMPORT(set_stream, cudnnSetStream);
  TENSORD_IMPORT(destroy, cudnnDestroy);
  TENSORD_IMPORT(create_tensor, cudnnCreateTensorDescriptor);
  TENSORD_IMPORT(set_tensor, cudnnSetTensorNdDescriptor);
  TENSORD_IMPORT(destroy_tensor, cudnnDestroyTensorDescriptor);
  TENSORD_IMPORT(create_filter, cudnnCreateFilterDescriptor);
  TENSORD_IMPORT(set_filter, cudnnSetFilterNdDescriptor);
  TENSORD_IMPORT(destroy_filter, cudnnDestroyFilterDescriptor);
  TENSORD_IMPORT(create_window, cudnnCreateConvolutionDescriptor);
  TENSORD_IMPORT(set_window, cudnnSetConvolutionNdDescriptor);
  TENSORD_IMPORT(set_groups, cudnnSetConvolutionGroupCount);
  TENSORD_IMPORT(set_math, cudnnSetConvolutionMathType);
  TENSORD_IMPORT(destroy_window, cudnnDestroyConvolutionDescriptor);
  TENSORD_IMPORT(forward_workspace, cudnnGetConvolutionForwardWorkspaceSize);
  TENSORD_IMPORT(forward, cudnnConvolutionForward);
  TENSORD_IMPORT(forward_and_finish, cudnnConvolutionBiasActivationForward);
  TENSORD_IMPORT(create_activation, cudnnCreateActivationDescriptor);
  TENSORD_IMPORT(set_activation, cudnnSetActivationDescriptor);
  TENSORD_IMPORT(destroy_activation, cudnnDestroyActivationDescriptor);
  TENSORD_IMPORT(backward_workspace, cudnnGetConvolutionBackwardDataWorkspaceSize);
  TENSORD_IMPORT(backward, cudnnConvolutionBackwardData);
};

const Functions& Dnn() {
  static const absl::NoDestructor<Functions> kFunctions;
  return *kFunctions;
}

// UNIMPLEMENTED for a case that the library does not support.
absl::Status Check(std::string_view what, cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  const bool unsupported = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
  return {unsupported ? absl::StatusCode::kUnimplemented : absl::StatusCode::kInternal,
          absl::StrCat(what, ": ", Dnn().error_string(status))};
}

cudnnDataType_t TypeOf(DType dtype) {
  if (dtype == DType::kFloat16) return CUDNN_DATA_HALF;
  if (dtype == DType::kBFloat16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::kFloat64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

// A handle is for one thread at a time, so each stream has its own.
class Handles {
 public:
  ~Handles() {
    for (const auto& [stream, handle] : handles_) Dnn().destroy(handle);
  }

  absl::StatusOr<cudnnHandle_t> For(Stream stream) {
    const absl::MutexLock lock(mutex_);
    if (const auto found = handles_.find(stream); found != handles_.end()) return found->second;
    cudnnHandle_t handle = nullptr;
    TD_RETURN_IF_ERROR(Check("cudnnCreate", Dnn().create(&handle)));
    const cudnnStatus_t status = Dnn().set_stream(handle, reinterpret_cast<cudaStream_t>(stream));
    if (status != CUDNN_STATUS_SUCCESS) Dnn().destroy(handle);
    TD_RETURN_IF_ERROR(Check("cudnnSetStream", status));
    return handles_[stream] = handle;
  }

 private:
  absl::Mutex mutex_;
  absl::flat_hash_map<Stream, cudnnHandle_t> handles_ ABSL_GUARDED_BY(mutex_);
};

// Only algorithms that multiply directly and give the same bits at every run: Winograd's and the
// FFT lose precision, and spread a NaN beyond its windows.
class Convolver final : public LibraryCall {
 public:
  Convolver(Handles& handles, const Correlation& problem) : handles_(handles), problem_(problem) {}
  ~Convolver() override {
    if (image_ != nullptr) Dnn().destroy_tensor(image_);
    if (features_ != nullptr) Dnn().destroy_tensor(features_);
    if (filter_ != nullptr) Dnn().destroy_filter(filter_);
    if (window_ != nullptr) Dnn().destroy_window(window_);
    if (bias_ != nullptr) Dnn().destroy_tensor(bias_);
    if (activation_ != nullptr) Dnn().destroy_activation(activation_);
  }

  absl::Status Describe() {
    const Correlation& p = problem_;
    TD_RETURN_IF_ERROR(Describe(p.image, image_));
    TD_RETURN_IF_ERROR(Describe(p.features, features_));
    TD_RETURN_IF_ERROR(Check("cudnnCreateFilterDescriptor", Dnn().create_filter(&filter_)));
    TD_RETURN_IF_ERROR(
        Check("cudnnSetFilterNdDescriptor",
              Dnn().set_filter(filter_, TypeOf(p.dtype),
                               p.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, p.rank,
                               p.filter.data())));
    TD_RETURN_IF_ERROR(Check("cudnnCreateConvolutionDescriptor", Dnn().create_window(&window_)));
    TD_RETURN_IF_ERROR(Check(
        "cudnnSetConvolutionNdDescriptor",
        Dnn().set_window(window_, p.rank - 2, p.pads.data(), p.strides.data(), p.dilations.data(),
                         CUDNN_CROSS_CORRELATION, wide() ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT)));
    TD_RETURN_IF_ERROR(Check("cudnnSetConvolutionGroupCount", Dnn().set_groups(window_, p.groups)));
    if (p.finishing.any()) TD_RETURN_IF_ERROR(DescribeFinishing());
    // The default would allow TF32 unasked.
    const cudnnMathType_t math =
        SizeOf(p.dtype) == 2 || p.tf32 ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH;
    return Check("cudnnSetConvolutionMathType", Dnn().set_math(window_, math));
  }

  // Asking for an algorithm's workspace also tells whether it takes the case.
  absl::Status Choose(Stream stream) {
    TD_ASSIGN_OR_RETURN(cudnnHandle_t handle, handles_.For(stream));
    if (problem_.backward) {
      return Fits(Dnn().backward_workspace(handle, filter_, features_, window_, image_,
                                           CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, &workspace_bytes_));
    }
    absl::Status status;
    for (const auto algorithm : {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
                                 CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM}) {
      algorithm_ = algorithm;
      status = Fits(Dnn().forward_workspace(handle, image_, filter_, window_, features_, algorithm,
                                            &workspace_bytes_));
      // Only the first can finish without a ReLU.
      if (!absl::IsUnimplemented(status) || problem_.finishing.any()) break;
    }
    return status;
  }

  size_t workspace_bytes() const override { return workspace_bytes_; }

  // The factors are floats for every dtype but float64. With a beta of 0 the output is not read.
  absl::Status Enqueue(const Arguments& arguments, Stream stream) const override {
    TD_ASSIGN_OR_RETURN(cudnnHandle_t handle, handles_.For(stream));
    const double doubles[] = {arguments.alpha, problem_.finishing.addend ? 1.0 : 0.0};
    const float floats[] = {static_cast<float>(doubles[0]), static_cast<float>(doubles[1])};
    const void* alpha = wide() ? static_cast<const void*>(&doubles[0]) : &floats[0];
    const void* beta = wide() ? static_cast<const void*>(&doubles[1]) : &floats[1];
    if (problem_.backward) {
      return Check("cudnnConvolutionBackwardData",
                   Dnn().backward(handle, alpha, filter_, arguments.b, features_, arguments.a,
                                  window_, CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, arguments.workspace,
                                  workspace_bytes_, beta, image_, arguments.out));
    }
    if (problem_.finishing.any()) {
      const void* addend = problem_.finishing.addend ? arguments.addend : arguments.out;
      return Check("cudnnConvolutionBiasActivationForward",
                   Dnn().forward_and_finish(handle, alpha, image_, arguments.a, filter_,
                                            arguments.b, window_, algorithm_, arguments.workspace,
                                            workspace_bytes_, beta, features_, addend, bias_,
                                            arguments.bias, activation_, features_, arguments.out));
    }
    return Check(
        "cudnnConvolutionForward",
        Dnn().forward(handle, alpha, image_, arguments.a, filter_, arguments.b, window_, algorithm_,
                      arguments.workspace, workspace_bytes_, beta, features_, arguments.out));
  }

 private:
  bool wide() const { return problem_.dtype == DType::kFloat64; }

  absl::Status Describe(const std::array<int, 5>& sizes, cudnnTensorDescriptor_t& tensor) const {
    std::array<int, 5> strides = {};
    for (int axis = problem_.rank - 1, stride = 1; axis >= 0; stride *= sizes[axis--]) {
      strides[axis] = stride;
    }
    if (problem_.channels_last) strides = {strides[0], 1, sizes[3] * sizes[1], sizes[1]};
    TD_RETURN_IF_ERROR(Check("cudnnCreateTensorDescriptor", Dnn().create_tensor(&tensor)));
    return Check("cudnnSetTensorNdDescriptor",
                 Dnn().set_tensor(tensor, TypeOf(problem_.dtype), problem_.rank, sizes.data(),
                                  strides.data()));
  }

  absl::Status DescribeFinishing() {
    TD_RETURN_IF_ERROR(Describe({1, problem_.filter[0], 1, 1}, bias_));
    TD_RETURN_IF_ERROR(
        Check("cudnnCreateActivationDescriptor", Dnn().create_activation(&activation_)));
    const auto mode = problem_.finishing.relu ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY;
    return Check("cudnnSetActivationDescriptor",
                 Dnn().set_activation(activation_, mode, CUDNN_PROPAGATE_NAN, 0));
  }

  absl::Status Fits(cudnnStatus_t asked) const {
    TD_RETURN_IF_ERROR(Check("asking for the workspace", asked));
    if (workspace_bytes_ > kMostWorkspaceBytes) return absl::UnimplementedError("too large");
    return absl::OkStatus();
  }

  Handles& handles_;
  const Correlation problem_;
  cudnnTensorDescriptor_t image_ = nullptr;
  cudnnTensorDescriptor_t features_ = nullptr;
  cudnnTensorDescriptor_t bias_ = nullptr;
  cudnnActivationDescriptor_t activation_ = nullptr;
  cudnnFilterDescriptor_t filter_ = nullptr;
  cudnnConvolutionDescriptor_t window_ = nullptr;
  cudnnConvolutionFwdAlgo_t algorithm_ = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
  size_t workspace_bytes_ = 0;
};

class Cudnn final : public Library {
 public:
  absl::StatusOr<std::unique_ptr<LibraryCall>> Prepare(const LibraryProblem& problem,
                                                       Stream stream) override {
    auto convolver = std::make_unique<Convolver>(handles_, std::get<Correlation>(problem));
    absl::Status status = convolver->Describe();
    if (status.ok()) status = convolver->Choose(stream);
    if (absl::IsUnimplemented(status)) return nullptr;
    TD_RETURN_IF_ERROR(status);
    return convolver;
  }

 private:
  Handles handles_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Library>> OpenCudnn() {
  TD_RETURN_IF_ERROR(Dnn().library.status());
  for (const SharedLibrary& part : Dnn().parts) TD_RETURN_IF_ERROR(part.status());
  return std::make_unique<Cudnn>();
}

}  // namespace tensord::cuda

#else

namespace tensord::cuda {

absl::StatusOr<std::unique_ptr<Library>> OpenCudnn() {
  return absl::NotFoundError("this build was made without the headers of its version 9");
}

}  // namespace tensord::cuda

#endif
