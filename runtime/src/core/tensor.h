// A tensor is an immutable, strided view of memory, or a symbol for a value of a graph.
#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "core/device.h"

namespace felloe {

using Tensor = FL_Tensor;
using Graph = FL_Graph;
class Completion;

void retain(Tensor* tensor);
void release(Tensor* tensor);

// A counted reference, or null.
class Ref {
 public:
  Ref() = default;
  explicit Ref(Tensor* borrowed) : tensor_(borrowed) {
    if (tensor_) retain(tensor_);
  }
  static Ref adopt(Tensor* owned) {
    Ref ref;
    ref.tensor_ = owned;
    return ref;
  }
  Ref(const Ref& other) : Ref(other.tensor_) {}
  Ref(Ref&& other) noexcept : tensor_(other.detach()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(tensor_, other.tensor_);
    return *this;
  }
  ~Ref() {
    if (tensor_) release(tensor_);
  }

  Tensor* get() const { return tensor_; }
  Tensor* operator->() const { return tensor_; }
  Tensor& operator*() const { return *tensor_; }
  explicit operator bool() const { return tensor_ != nullptr; }
  Tensor* detach() { return std::exchange(tensor_, nullptr); }

 private:
  Tensor* tensor_ = nullptr;
};

using Refs = std::vector<Ref>;
using Inputs = Span<Tensor*>;
std::vector<Tensor*> borrow(Span<Ref> refs);

// All that is known of a tensor before it is computed.
struct Spec {
  DType dtype = DType::kBool;
  const Device* device = nullptr;
  Dims shape;

  bool same_type(const Spec& other) const { return dtype == other.dtype && shape == other.shape; }
  // Such as "float32 (2, 3)".
  std::string describe() const;
};

}  // namespace felloe

struct FL_Tensor : felloe::Spec {
  std::atomic<int32_t> references{1};
  // How many of the references are held by tapes only to learn when all others have gone.
  std::atomic<int32_t> tape_pins{0};
  // Which tapes the tensor depends on, and when that was noted; see autodiff/marks.h.
  std::atomic<uint64_t> tape_marks{0}, marked_at{0};
  uint64_t id;  // Never reused, unlike the address.
  int64_t size;
  bool dense = true;      // Row-major with no gaps.
  bool portable = false;  // A scalar that may meet tensors of any device.
  char* data = nullptr;
  felloe::Dims strides;

  // The memory belongs to `base`, or is given back by `free_memory`, or else is `small`.
  felloe::Ref base;
  void (*free_memory)(FL_Tensor& tensor) = nullptr;
  void* memory_owner = nullptr;
  alignas(16) char small[64];

  // Set if the elements are written in the background.
  std::shared_ptr<felloe::Completion> completion;
  // Set if the tensor is symbolic.
  std::shared_ptr<felloe::Graph> graph;
  int value = -1;
  // Set if a length depends on a free axis. `shape` then holds the lengths at the example sizes.
  std::shared_ptr<const std::vector<FL_Length>> lengths;

  int rank() const { return shape.rank(); }
  int64_t bytes() const { return size * felloe::width_of(dtype); }
  const FL_Tensor& owner() const { return base ? *base : *this; }
  // Returns whether the memory came from another library, which may write to it at any time.
  bool is_foreign() const { return owner().memory_owner && !device->is_remote(); }
};

namespace felloe {

void destroy(Tensor* tensor);
inline void retain(Tensor* tensor) { tensor->references.fetch_add(1, std::memory_order_relaxed); }
inline void release(Tensor* tensor) {
  if (tensor->references.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy(tensor);
}

DType checked_dtype(int64_t number);
// Refuses negative lengths, and shapes whose bytes would overflow even with their zeros left out.
int64_t checked_size(const Dims& shape);

// A dense tensor with no memory yet.
Ref new_handle(const Spec& spec);
// A dense tensor with uninitialised memory.
Ref allocate(const Spec& spec);
// Shares the memory of `source`, from `offset` elements on.
Ref view_of(Tensor& source, const Dims& shape, const Dims& strides, int64_t offset = 0);
inline Ref alias_of(Tensor& source) { return view_of(source, source.shape, source.strides); }
void set_strides(Tensor& tensor, const Dims& strides);
Ref portable_scalar(DType dtype, double value);

// Waits for background work on the tensor, and throws its error. A symbolic tensor has no elements to wait
// for.
void await_elements(const Tensor& tensor);
int64_t live_tensor_count();

}  // namespace felloe
