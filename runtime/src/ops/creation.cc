// Ops that make elements out of a few numbers. They do so on the host, so every device gets the same bits.
#include "core/layout.h"
#include "cpu/cpu.h"
#include "ops/value.h"

namespace felloe {
namespace {

template <class T>
T number_in(Tensor& scalar) {
  T number;
  to_host(scalar, &number);
  return number;
}

// Has `fill` write the elements of `output`, wherever that is.
void fill_from_host(const Call& call, Tensor& output, void (*fill)(const Call& call, Tensor& host)) {
  if (!output.device->is_gpu) return fill(call, output);
  const Ref host = allocate({output.dtype, &cpu_device(), output.shape});
  fill(call, *host);
  transfer(*host, output);
}

void infer_arange(const Call& call, Inferred& result) {
  result.compute_in(enter_domain(Domain::kNumeric, promote(call.input(0).dtype, call.input(1).dtype)));
  call.expect_attributes(1);
  if (call.input(0).rank() != 0 || call.input(1).rank() != 0) invalid("the start and the step must be 0-d");
  result.shape = Dims(call.attributes);
}

template <class T>
void count_up(const Call& call, Tensor& host) {
  const T start = number_in<T>(call.input(0)), step = number_in<T>(call.input(1));
  T* elements = reinterpret_cast<T*>(host.data);
  cpu::parallel_for(host.size, 1, [=](int64_t index, int64_t end) {
    for (; index < end; ++index) elements[index] = Add::apply(start, Multiply::apply(T(index), step));
  });
}

void arange_kernel(const Call& call, Tensor& output) {
  static constexpr decltype(&count_up<float>) kFills[] = {nullptr, count_up<int32_t>, count_up<int64_t>,
                                                          count_up<float>, count_up<double>};
  fill_from_host(call, output, kFills[static_cast<int>(output.dtype)]);
}

}  // namespace

Span<Op> creation_ops() {
  static constexpr Op kOps[] = {
      {"arange", "creation", 2, infer_arange, arange_kernel, nullptr, kSavesNothing, "it makes constants"},
  };
  return {kOps, std::size(kOps)};
}

}  // namespace felloe
