#include "kernels/cuda/libraries/library.h"

#if defined(TENSORD_HAVE_TOOLKIT) && __has_include(<cublasLt.h>)

#include <cublasLt.h>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "kernels/cuda/shared_library.h"
#include "kernels/tensor/error.h"

namespace tensord::cuda {
namespace {

// Enough for Hopper's kernels that split a long sum.
constexpr uint64_t kMostWorkspaceBytes = uint64_t{32} << 20;

struct Functions {
  SharedLibrary library{"libcublasLt.so.13"};
  TENSORD_IMPORT(status_string, cublasLtGetStatusString);
  TENSORD_IMPORT(create, cublasLtCreate);
  TENSORD_IMPORT(destroy, cublasLtDestroy);
  TENSORD_IMPORT(create_operation, cublasLtMatmulDescCreate);
  TENSORD_IMPORT(set_operation, cublasLtMatmulDescSetAttribute);
  TENSORD_IMPORT(destroy_operation, cublasLtMatmulDescDestroy);
  TENSORD_IMPORT(create_layout, cublasLtMatrixLayoutCreate);
  TENSORD_IMPORT(set_layout, cublasLtMatrixLayoutSetAttribute);
  TENSORD_IMPORT(destroy_layout, cublasLtMatrixLayoutDestroy);
  TENSORD_IMPORT(create_preference, cublasLtMatmulPreferenceCreate);
  TENSORD_IMPORT(set_preference, cublasLtMatmulPreferenceSetAttribute);
  TENSORD_IMPORT(destroy_preference, cublasLtMatmulPreferenceDestroy);
  TENSORD_IMPORT(choose, cublasLtMatmulAlgoGetHeuristic);
  TENSORD_IMPORT(multiply, cublasLtMatmul);
};

const Functions& Lt() {
  static const absl::NoDestructor<Functions> kFunctions;
  return *kFunctions;
}

absl::Status Check(std::string_view what, cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(what, ": ", Lt().status_string(status)));
}

// The library refuses a value whose size is not the attribute's.
template <typename Setter, typename Object, typename Attribute, typename Value>
absl::Status Set(Setter set, Object object, Attribute attribute, const Value& value) {
  return Check("setting an attribute",
               set(object, attribute, static_cast<const void*>(&value), sizeof(value)));
}

cudaDataType_t TypeOf(DType dtype) {
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  if (dtype == DType::kBFloat16) return CUDA_R_16BF;
  return dtype == DType::kFloat64 ? CUDA_R_64F : CUDA_R_32F;
}

struct DestroyOperation {
  void operator()(cublasLtMatmulDesc_t operation) const { Lt().destroy_operation(operation); }
};
using Operation = std::unique_ptr<cublasLtMatmulDescOpaque_t, DestroyOperation>;

// It holds the address of the bias, so calls cannot share one. TF32 is used only with a compute
// type that names it.
absl::StatusOr<Operation> OperationOf(const Gemm& gemm, const void* bias) {
  const bool wide = gemm.dtype == DType::kFloat64;
  const cublasComputeType_t single = gemm.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDesc_t made = nullptr;
  TD_RETURN_IF_ERROR(Check("cublasLtMatmulDescCreate",
                           Lt().create_operation(&made, wide ? CUBLAS_COMPUTE_64F : single,
                                                 wide ? CUDA_R_64F : CUDA_R_32F)));
  Operation operation(made);
  const cublasLtEpilogue_t epilogues[2][2] = {
      {CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_RELU},
      {CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_RELU_BIAS}};
  const std::pair<cublasLtMatmulDescAttributes_t, int32_t> settings[] = {
      {CUBLASLT_MATMUL_DESC_TRANSA, gemm.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N},
      {CUBLASLT_MATMUL_DESC_TRANSB, gemm.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N},
      {CUBLASLT_MATMUL_DESC_EPILOGUE,
       epilogues[gemm.finishing.bias ? 1 : 0][gemm.finishing.relu ? 1 : 0]}};
  for (const auto& [attribute, value] : settings) {
    TD_RETURN_IF_ERROR(Set(Lt().set_operation, made, attribute, value));
  }
  if (gemm.finishing.bias) {
    TD_RETURN_IF_ERROR(Set(Lt().set_operation, made, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias));
  }
  return operation;
}

class Product final : public LibraryCall {
 public:
  Product(cublasLtHandle_t handle, const Gemm& gemm) : handle_(handle), gemm_(gemm) {}
  ~Product() override {
    for (cublasLtMatrixLayout_t layout : {a_, b_, out_}) {
      if (layout != nullptr) Lt().destroy_layout(layout);
    }
  }

  absl::Status Describe() {
    const Gemm& gemm = gemm_;
    TD_RETURN_IF_ERROR(Describe(gemm.a, gemm.dtype, gemm.batch, a_));
    TD_RETURN_IF_ERROR(Describe(gemm.b, gemm.dtype, gemm.batch, b_));
    return Describe(gemm.out, gemm.out_dtype, gemm.batch, out_);
  }

  // Whether there is an algorithm.
  absl::StatusOr<bool> Choose() {
    const Gemm& gemm = gemm_;
    // Only the alignment of the bias counts here, and this has the least that one may have.
    alignas(32) static constexpr std::byte kBias[32] = {};
    TD_ASSIGN_OR_RETURN(const Operation operation, OperationOf(gemm, kBias + 16));
    cublasLtMatmulPreference_t preference = nullptr;
    TD_RETURN_IF_ERROR(
        Check("cublasLtMatmulPreferenceCreate", Lt().create_preference(&preference)));
    const absl::Cleanup destroy = [&] { Lt().destroy_preference(preference); };
    TD_RETURN_IF_ERROR(Set(Lt().set_preference, preference,
                           CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspaceBytes));
    // The other schemes round the parts of a split sum to the output's type.
    const std::pair<cublasLtMatmulPreferenceAttributes_t, uint32_t> settings[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm.a.alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm.b.alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm.out.alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm.out.alignment}};
    for (const auto& [attribute, value] : settings) {
      TD_RETURN_IF_ERROR(Set(Lt().set_preference, preference, attribute, value));
    }
    int found = 0;
    const cublasStatus_t status =
        Lt().choose(handle_, operation.get(), a_, b_, out_, out_, preference, 1, &chosen_, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
    TD_RETURN_IF_ERROR(Check("cublasLtMatmulAlgoGetHeuristic", status));
    return found > 0 && chosen_.state == CUBLAS_STATUS_SUCCESS;
  }

  size_t workspace_bytes() const override { return chosen_.workspaceSize; }

  // Both factors are read from the host during the call. With a beta of 0, C is not read.
  absl::Status Enqueue(const Arguments& arguments, Stream stream) const override {
    TD_ASSIGN_OR_RETURN(const Operation operation, OperationOf(gemm_, arguments.bias));
    const bool adds = gemm_.finishing.addend;
    const bool is_wide = gemm_.dtype == DType::kFloat64;
    const double wide[] = {arguments.alpha, adds ? 1.0 : 0.0};
    const float narrow[] = {static_cast<float>(wide[0]), static_cast<float>(wide[1])};
    const void* alpha = is_wide ? static_cast<const void*>(&wide[0]) : &narrow[0];
    const void* beta = is_wide ? static_cast<const void*>(&wide[1]) : &narrow[1];
    return Check("cublasLtMatmul",
                 Lt().multiply(handle_, operation.get(), alpha, arguments.a, a_, arguments.b, b_,
                               beta, adds ? arguments.addend : arguments.out, out_, arguments.out,
                               out_, &chosen_.algo, arguments.workspace, chosen_.workspaceSize,
                               reinterpret_cast<cudaStream_t>(stream)));
  }

 private:
  static absl::Status Describe(const Gemm::Matrix& matrix, DType dtype, int32_t batch,
                               cublasLtMatrixLayout_t& layout) {
    TD_RETURN_IF_ERROR(Check(
        "cublasLtMatrixLayoutCreate",
        Lt().create_layout(&layout, TypeOf(dtype), matrix.rows, matrix.columns, matrix.leading)));
    if (batch == 1) return absl::OkStatus();
    TD_RETURN_IF_ERROR(Set(Lt().set_layout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch));
    return Set(Lt().set_layout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
               matrix.batch_stride);
  }

  cublasLtHandle_t handle_;
  const Gemm gemm_;
  cublasLtMatrixLayout_t a_ = nullptr;
  cublasLtMatrixLayout_t b_ = nullptr;
  cublasLtMatrixLayout_t out_ = nullptr;
  cublasLtMatmulHeuristicResult_t chosen_ = {};
};

// The handle holds no stream and no workspace, so all threads share it.
class CublasLt final : public Library {
 public:
  explicit CublasLt(cublasLtHandle_t handle) : handle_(handle) {}
  ~CublasLt() override { Lt().destroy(handle_); }

  absl::StatusOr<std::unique_ptr<LibraryCall>> Prepare(const LibraryProblem& problem,
                                                       Stream /*stream*/) override {
    auto product = std::make_unique<Product>(handle_, std::get<Gemm>(problem));
    TD_RETURN_IF_ERROR(product->Describe());
    TD_ASSIGN_OR_RETURN(const bool supported, product->Choose());
    return supported ? std::move(product) : nullptr;
  }

 private:
  cublasLtHandle_t handle_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Library>> OpenCublasLt() {
  TD_RETURN_IF_ERROR(Lt().library.status());
  cublasLtHandle_t handle = nullptr;
  TD_RETURN_IF_ERROR(Check("cublasLtCreate", Lt().create(&handle)));
  return std::make_unique<CublasLt>(handle);
}

}  // namespace tensord::cuda

#else

namespace tensord::cuda {

absl::StatusOr<std::unique_ptr<Library>> OpenCublasLt() {
  return absl::NotFoundError("this build was made without its header");
}

}  // namespace tensord::cuda

#endif
