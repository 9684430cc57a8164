#ifndef TENSORD_SERVER_SCHEDULE_RUN_INPUTS_H_
#define TENSORD_SERVER_SCHEDULE_RUN_INPUTS_H_

#include "kernels/runtime/execute.h"
#include "server/schedule/scheduler.h"

namespace tensord {

// A copy of more than this is worth a hand-over to the pool.
inline constexpr size_t kLongCopy = size_t{2} << 20;

inline bool IsDeviceFull(const absl::Status& status) {
  return absl::IsResourceExhausted(status) && ErrorReason(status) == "DEVICE_FULL";
}

// Gives a tensor a host buffer, unless it has one, and charges that to `reservation`.
absl::Status AllocateCharged(Tensor& tensor, Reservation& reservation);

// Gets the inputs of one run from the message, the stream and the store to where it runs. The
// methods are listed in the order of their use. All arguments outlive it.
class RunInputs {
 public:
  RunInputs(const Scheduler::Parts& parts, const RunSpec& spec, const Plan& plan,
            const Caller& caller, RunPeer& peer)
      : parts_(parts), spec_(spec), plan_(plan), caller_(caller), peer_(peer) {}

  // Gives dtype and shape to each input that is sent with the request. Takes no memory.
  absl::Status Declare();

  // Reads all refs at one instant. Waits while one of them is being written in place.
  Task<absl::Status> ReadRefs();
  // Lets go of them until the next ReadRefs. Returns whether there are any.
  bool ForgetRefs();
  bool refs_are_read() const { return refs_.empty() || refs_[0].found != nullptr; }
  absl::Span<const Store::Lookup> refs() const { return refs_; }
  // Null unless that value of the plan is an input and a ref.
  const Store::Lookup* RefAt(int value) const;
  bool ReadsAnyOf(absl::Span<const std::string_view> names) const;

  // Fills the few small inputs that the first binding reads. Returns false if some of them are
  // still to come or are on a GPU.
  absl::StatusOr<bool> FillSettings();

  size_t sent_bytes() const { return SaturatingAdd(inline_bytes_, chunked_bytes_); }
  // The host memory that the inputs need for a run on `target`.
  size_t HostBytes(const Target& target) const;

  bool slow_to_fill() const;
  // Leaves in shared memory the inputs that the run's only binding may read there.
  void BorrowShared();
  absl::Status FillInline(Reservation& reservation);

  size_t chunked_bytes() const { return chunked_bytes_; }
  bool has_chunks() const { return chunked_bytes_ != 0; }
  // Writes each chunk to the target's memory as it comes. Changes `target` to the CPU if it is a
  // full GPU that the client did not name.
  Task<absl::Status> ReceiveChunks(Target& target, Reservation& reservation);

  // Takes the copies of refs that are at `target` already. Returns whether all inputs are now fit
  // to run there; if not, BringTo moves the rest.
  bool UseCopiesAt(const Target& target);
  Task<absl::Status> BringTo(const Target& target, Reservation& reservation);

  Values& values() { return values_; }
  void Clear();

 private:
  using Source = TensorHeader::Source;

  int count() const { return static_cast<int>(spec_.inputs.size()); }
  bool Is(int input, Source source) const { return spec_.inputs[input].source == source; }
  absl::Status About(int input, const absl::Status& status) const;
  absl::Status AdoptRefs();
  absl::Status Fill(int input);
  absl::Status AllocateChunked(const Target& target, Reservation& reservation);
  Task<absl::Status> Receive(int input);
  Task<absl::StatusOr<BufferPtr>> Replicate(Resident& resident, const BufferPtr& held,
                                            Accelerator* gpu, Reservation& reservation);

  const Scheduler::Parts& parts_;
  const RunSpec& spec_;
  const Plan& plan_;
  const Caller& caller_;
  RunPeer& peer_;

  Values values_;
  absl::InlinedVector<Store::Lookup, 2> refs_;
  absl::InlinedVector<int, 2> ref_inputs_;  // Which input each ref is.
  size_t inline_bytes_ = 0;
  size_t chunked_bytes_ = 0;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_RUN_INPUTS_H_
