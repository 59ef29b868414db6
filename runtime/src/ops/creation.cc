// Ops that make elements out of a few numbers. Sequences are made on the host, so all devices get the same
// bits.
#include "core/layout.h"
#include "cpu/cpu.h"
#include "ops/value.h"

namespace felloe {
namespace {

void infer_full(const Call& call, Inferred& result) {
  result.shape = Dims(call.attributes);
  if (call.input().rank() != 0) invalid("the value must be 0-d, not of shape ", call.input().shape);
}

void full_kernel(const Call& call, Tensor& output) { copy_into(call.input(), output); }
Value full_gradient(const Backprop& step, int) { return step.g; }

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
  fill_on_host(output, [&](Tensor& host) { kFills[static_cast<int>(output.dtype)](call, host); });
}

void infer_random_bits(const Call& call, Inferred& result) {
  if (call.input().rank() != 0) invalid("the seed must be 0-d, not of shape ", call.input().shape);
  enter_domain(Domain::kInteger, call.input().dtype);
  result.compute_in(DType::kInt64);
  result.shape = Dims(call.attributes);
}

// SplitMix64 (Steele, Lea and Flood, 2014). Each output depends on its position alone, so threads share it
// out.
uint64_t split_mix(uint64_t state, uint64_t position) {
  uint64_t bits = state + (position + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

void random_bits_kernel(const Call& call, Tensor& output) {
  // The seed is mixed first, so that no simple step between two seeds makes their sequences overlap.
  const uint64_t state = split_mix(number_in<uint64_t>(call.input()), 0);
  fill_on_host(output, [state](Tensor& host) {
    auto* elements = reinterpret_cast<uint64_t*>(host.data);
    cpu::parallel_for(host.size, 2, [=](int64_t index, int64_t end) {
      for (; index < end; ++index) elements[index] = split_mix(state, index);
    });
  });
}

}  // namespace

Span<Op> creation_ops() {
  static constexpr Op kOps[] = {
      {"full", "creation", 1, infer_full, full_kernel, full_gradient},
      {"random_bits", "creation", 1, infer_random_bits, random_bits_kernel, nullptr, kSavesNothing,
       "its result is an integer"},
      {"arange", "creation", 2, infer_arange, arange_kernel, nullptr, kSavesNothing, "it makes constants"},
  };
  return {kOps, std::size(kOps)};
}

}  // namespace felloe
