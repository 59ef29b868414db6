// Functions that take any batch size. Shapes are plain numbers in a trace, so such a function is worked out
// from traces at several sizes, and is built again for each size that it is called with.
#pragma once

#include <deque>

#include "core/worker.h"
#include "graph/graph.h"

namespace felloe {

class AnyBatch {
 public:
  // `saved` is the function at `size`, and `saved_program` is its program with the slopes filled in.
  AnyBatch(const Function& saved, int64_t size, std::string saved_program, std::vector<int64_t> slopes);

  bool is_batch_axis(int input, int axis) const { return input_slopes_[input][axis] != 0; }
  // The function at the batch size of these inputs, which it has yet to check.
  std::shared_ptr<const Function> specialised_for(Context& context, Inputs inputs) const;

  const int64_t saved_size;
  const std::string program;
  // Only a 0-d capture, such as the divisor of a mean, can have a slope.
  const std::vector<int64_t> capture_slopes;

 private:
  struct Recent {
    std::mutex mutex;
    std::deque<std::pair<int64_t, std::shared_ptr<const Function>>> functions;
  };

  Function specialise(Context& context, int64_t size) const;

  const Function saved_;
  const std::vector<Dims> input_slopes_;
  int batch_input_ = -1, batch_axis_ = -1;
  mutable PerProcess<Recent> recent_;
};

// Refuses traces that differ in anything but numbers that grow in step with the batch size.
Function generalise(Context& context, Span<const Function*> traces, Span<int64_t> sizes);

}  // namespace felloe
