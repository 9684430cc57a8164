#ifndef TENSORD_KERNELS_GRAPH_MEMO_H_
#define TENSORD_KERNELS_GRAPH_MEMO_H_

#include <atomic>
#include <memory>

namespace tensord {

// What back ends work out once for a step, one value of each type. Thread-safe. A copy is empty.
class Memo {
 public:
  Memo() = default;
  Memo(const Memo& /*other*/) noexcept {}
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): forgetting is always safe.
  Memo& operator=(const Memo& /*other*/) noexcept {
    delete first_.exchange(nullptr);
    return *this;
  }
  ~Memo() { delete first_.load(); }

  // Threads that come at once may each call `make`, which returns a T; all get the same one back.
  template <typename T, typename Make>
  const T& Get(const Make& make) const {
    Entry* seen = first_.load(std::memory_order_acquire);
    if (const T* found = Find<T>(seen)) return *found;
    auto made = std::make_unique<Holder<T>>(make);
    while (!first_.compare_exchange_weak(seen, WithNext(made.get(), seen))) {
      made->next = nullptr;
      if (const T* found = Find<T>(seen)) return *found;
    }
    return made.release()->value;
  }

 private:
  struct Entry {
    virtual ~Entry() { delete next; }

    const void* type = nullptr;
    Entry* next = nullptr;
  };

  template <typename T>
  struct Holder final : Entry {
    static constexpr char kType = 0;

    template <typename Make>
    explicit Holder(const Make& make) : value(make()) {
      type = &kType;
    }

    T value;
  };

  static Entry* WithNext(Entry* entry, Entry* next) {
    entry->next = next;
    return entry;
  }

  template <typename T>
  static const T* Find(const Entry* entry) {
    while (entry != nullptr && entry->type != &Holder<T>::kType) entry = entry->next;
    return entry != nullptr ? &static_cast<const Holder<T>*>(entry)->value : nullptr;
  }

  mutable std::atomic<Entry*> first_ = nullptr;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_MEMO_H_
