#ifndef TENSORD_SERVER_DURABLE_TENSOR_CHANGE_H_
#define TENSORD_SERVER_DURABLE_TENSOR_CHANGE_H_

#include "kernels/runtime/cancellation.h"
#include "server/durable/folder.h"
#include "server/store/store.h"

namespace tensord::durable {

// A promised write as a safetensors file, or as rows for its log. It blocks, and so does the
// result, which borrows all the arguments but `space`. Copies from a GPU are charged to `memory`.
absl::StatusOr<Change> TensorChange(const std::string& space, const Store::Write& write,
                                    const Cancellation& cancellation, Reservation& memory);

}  // namespace tensord::durable

#endif  // TENSORD_SERVER_DURABLE_TENSOR_CHANGE_H_
