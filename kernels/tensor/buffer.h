#ifndef TENSORD_KERNELS_TENSOR_BUFFER_H_
#define TENSORD_KERNELS_TENSOR_BUFFER_H_

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "kernels/tensor/reservation.h"

namespace tensord {

class Accelerator;

// A block of memory on the host or on one GPU. Each allocator has a subclass, whose destructor
// gives the memory back and which keeps what its device needs, such as the event of the last use.
// May be dropped on any thread, but before its device.
class Buffer {
 public:
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  // Null only when the size is zero.
  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  // The GPU that holds the memory; null for host memory, pinned or not.
  Accelerator* device() const { return device_; }

  // True if the memory is a file's, mapped for reading only. Nothing may write to it.
  virtual bool mapped() const { return false; }

  // True while a single run owns the contents and may overwrite them. A new buffer is not writable.
  bool writable() const { return writable_.load(std::memory_order_relaxed); }
  void set_writable(bool writable) { writable_.store(writable, std::memory_order_relaxed); }

  // Keeps `charge` for as long as the memory lives. Call before sharing the buffer.
  void set_charge(Reservation charge) { charge_ = std::move(charge); }
  Reservation& charge() { return charge_; }
  bool charged() const { return charge_.bytes() != 0; }

 protected:
  Buffer(std::byte* data, size_t size, Accelerator* device)
      : data_(data), size_(size), device_(device) {}

 private:
  std::byte* const data_;
  const size_t size_;
  Accelerator* const device_;
  std::atomic<bool> writable_ = false;
  Reservation charge_;
};

using BufferPtr = std::shared_ptr<Buffer>;

}  // namespace tensord

#endif  // TENSORD_KERNELS_TENSOR_BUFFER_H_
