// Holding runs to what a program declares, and finding what it leaves undeclared.
#ifndef TENSORD_SERVER_STORE_SIGNATURE_H_
#define TENSORD_SERVER_STORE_SIGNATURE_H_

#include <vector>

#include "formats/program_source.h"
#include "kernels/runtime/compile.h"

namespace tensord {

// "float32[batch,?,3]".
std::string FormatSpec(const ValueSpec& spec);

// Checks the inputs of one run in turn. The specs outlive it.
class InputCheck {
 public:
  absl::Status Check(const ValueSpec& spec, DType dtype, Dims shape);

 private:
  struct NamedSize {
    std::string_view axis;
    int64_t size;
    const ValueSpec* first;
  };

  absl::InlinedVector<NamedSize, 4> sizes_;
};

// The outputs as declared, or else as planning with trial sizes finds them. `residents` has the
// present dtype and shape of each of the source's refs, or is shorter if one does not exist. Fails
// only if nothing can vary, and so no run could work.
absl::StatusOr<std::vector<ValueSpec>> OutputSpecs(const ProgramSource& source, const Plan& plan,
                                                   absl::Span<const Tensor> residents);

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_SIGNATURE_H_
