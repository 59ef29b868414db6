#include "graph/batch.h"

#include <cstring>

#include "core/layout.h"
#include "graph/serialize.h"

namespace felloe {
namespace {

constexpr size_t kRecentSizes = 32;

double as_double(Tensor& scalar) {
  const Ref wide = allocate({DType::kFloat64, &cpu_device(), Dims()});
  copy_into(*on_device(scalar, cpu_device()), *wide);
  return number_in<double>(*wide);
}

Ref grown_scalar(Tensor& scalar, int64_t slope, int64_t growth) {
  const Ref wide = portable_scalar(DType::kFloat64, as_double(scalar) + static_cast<double>(slope) * growth);
  const Ref result = allocate({scalar.dtype, &cpu_device(), Dims()});
  copy_into(*wide, *result);
  return on_device(*result, *scalar.device);
}

bool same_elements(Tensor& a, Tensor& b) {
  if (&a == &b) return true;
  if (!a.same_type(b)) return false;
  const Ref first = dense(*on_device(a, cpu_device())), second = dense(*on_device(b, cpu_device()));
  return a.size == 0 || std::memcmp(first->data, second->data, a.bytes()) == 0;
}

Flags constant_inputs(const Program& program) {
  Flags constants;
  for (int value : program.inputs) constants.push_back(program.values[value].is_constant);
  return constants;
}

template <class... Pieces>
[[noreturn]] void refuse_batches(const Pieces&... why) {
  invalid("the function cannot take any batch size: ", why...);
}

int64_t word_at(const std::string& bytes, size_t offset) {
  int64_t word;
  std::memcpy(&word, &bytes[offset], sizeof word);
  return word;
}

// Takes the slopes from the second trace, and holds every other to them.
std::string program_with_slopes(Span<const Function*> traces, Span<int64_t> sizes) {
  const SavedProgram first(*traces[0]->program);
  std::string result = first.bytes;
  for (int trace = 1; trace < traces.size(); ++trace) {
    const SavedProgram other(*traces[trace]->program);
    std::string skeleton = other.bytes;
    if (skeleton.size() == first.bytes.size()) {
      for (const auto& [offset, owner] : first.adjustable)
        skeleton.replace(offset, 8, first.bytes, offset, 8);
    }
    if (skeleton != first.bytes || traces[trace]->captures.size() != traces[0]->captures.size()) {
      refuse_batches("it runs other ops at size ", sizes[trace], " than at size ", sizes[0],
                     "; do not branch or loop on the batch size in Python");
    }
    const int64_t growth = sizes[trace] - sizes[0];
    for (const auto& [offset, owner] : first.adjustable) {
      const int64_t base = word_at(first.bytes, offset), value = word_at(other.bytes, offset);
      const __int128_t gain = __int128_t{value} - base;
      const int64_t slope = trace == 1 ? static_cast<int64_t>(gain / growth) : word_at(result, offset + 8);
      if (gain != __int128_t{slope} * growth) {
        refuse_batches("a number of ", owner, " is ", base, " at size ", sizes[0], " and ", value,
                       " at size ", sizes[trace],
                       ", which is no whole multiple of the size plus a constant; in a reshape, write -1");
      }
      std::memcpy(&result[offset + 8], &slope, sizeof slope);
    }
  }
  return result;
}

int64_t slope_of_capture(Span<const Function*> traces, Span<int64_t> sizes, int index) {
  constexpr double kLargestSlope = 1e15;
  Tensor& first = *traces[0]->captures[index];
  for (const Function* trace : traces) await_elements(*trace->captures[index]);
  Tensor& second = *traces[1]->captures[index];
  // A float32 is exact at the first and smallest size, and may have been rounded at the others.
  std::vector<double> candidates = {0};
  if (first.rank() == 0 && second.rank() == 0) {
    candidates.push_back(as_double(first) / static_cast<double>(sizes[0]));
    candidates.push_back((as_double(second) - as_double(first)) / static_cast<double>(sizes[1] - sizes[0]));
  }
  for (double candidate : candidates) {
    bool fits = fabs(candidate) < kLargestSlope;
    const int64_t slope = fits ? llround(candidate) : 0;
    for (int trace = 1; fits && trace < traces.size(); ++trace) {
      const Ref expected = slope == 0 ? Ref(&first) : grown_scalar(first, slope, sizes[trace] - sizes[0]);
      fits = same_elements(*expected, *traces[trace]->captures[index]);
    }
    if (fits) return slope;
  }
  refuse_batches(
      "a constant, ", first.describe(), " at size ", sizes[0],
      ", changes with the size; compute it with ops, as in x / len(x) rather than x * (1 / len(x))");
}

}  // namespace

AnyBatch::AnyBatch(const Function& saved, int64_t size, std::string saved_program,
                   std::vector<int64_t> slopes)
    : saved_size(size),
      program(std::move(saved_program)),
      capture_slopes(std::move(slopes)),
      saved_(saved),
      input_slopes_(read_input_slopes(program)) {
  for (int input = saved.program->input_count() - 1; input >= 0; --input) {
    for (int axis = input_slopes_[input].rank() - 1; axis >= 0; --axis) {
      if (!is_batch_axis(input, axis)) continue;
      if (input >= saved.input_count() || input_slopes_[input][axis] != 1 ||
          saved.program->input(input).shape[axis] != size)
        refuse_batches("axis ", axis, " of input ", input, " is neither fixed nor as long as the batch");
      batch_input_ = input;
      batch_axis_ = axis;
    }
  }
  if (batch_input_ < 0) refuse_batches("no input has a batch axis");
  for (size_t index = 0; index < capture_slopes.size(); ++index) {
    if (capture_slopes[index] != 0 && saved.captures[index]->rank() != 0)
      invalid("a capture with axes has a slope");
  }
}

Function AnyBatch::specialise(Context& context, int64_t size) const try {
  const Program& model = *saved_.program;
  const int64_t growth = size - saved_size;
  Function function = {read_program(context, program, *model.input(0).device, growth, constant_inputs(model)),
                       saved_.captures};
  for (size_t index = 0; index < capture_slopes.size(); ++index) {
    Ref& capture = function.captures[index];
    if (capture_slopes[index] != 0) capture = grown_scalar(*capture, capture_slopes[index], growth);
  }
  return function;
} catch (const Error& error) {
  fail(error.code, "at batch size ", size, ": ", error.message);
}

std::shared_ptr<const Function> AnyBatch::specialised_for(Context& context, Inputs inputs) const {
  const Tensor& input = *inputs[batch_input_];
  const int64_t size = batch_axis_ < input.rank() ? input.shape[batch_axis_] : saved_size;
  Recent& recent = recent_.get();
  {
    std::lock_guard lock(recent.mutex);
    for (const auto& entry : recent.functions) {
      if (entry.first == size) return entry.second;
    }
  }
  auto function = std::make_shared<const Function>(specialise(context, size));
  std::shared_ptr<const Function> oldest;  // Freed after the lock is.
  std::lock_guard lock(recent.mutex);
  recent.functions.emplace_front(size, function);
  if (recent.functions.size() > kRecentSizes) {
    oldest = std::move(recent.functions.back().second);
    recent.functions.pop_back();
  }
  return function;
}

Function generalise(Context& context, Span<const Function*> traces, Span<int64_t> sizes) {
  if (traces.size() < 3) invalid("it takes traces at three batch sizes or more, not ", traces.size());
  for (int index = 0; index < traces.size(); ++index) {
    if (sizes[index] <= (index == 0 ? 1 : sizes[index - 1]))
      invalid("the batch sizes must rise from 2 or more, unlike ", sizes);
    if (traces[index]->any_batch) invalid("trace ", index, " takes any batch size already");
  }
  const Function& first = *traces[0];
  if (first.input_count() == 0) refuse_batches("it has no input");
  const Device& device = *first.program->input(0).device;
  const std::string program = program_with_slopes(traces, sizes);
  Function function = {nullptr, {}, first.input_names};
  std::vector<int64_t> slopes;
  for (int index = 0; index < static_cast<int>(first.captures.size()); ++index) {
    slopes.push_back(slope_of_capture(traces, sizes, index));
    function.captures.push_back(on_device(*first.captures[index], device));
  }
  function.program = read_program(context, program, device, 0, constant_inputs(*first.program));
  function.any_batch = std::make_shared<AnyBatch>(function, sizes[0], program, slopes);
  return function;
}

}  // namespace felloe
