#include "core/dispatch.h"

#include "autodiff/tape.h"
#include "core/layout.h"
#include "core/remote.h"
#include "core/worker.h"
#include "graph/graph.h"

namespace felloe {
namespace {

Error current_error_in(const Op& op) {
  Error error = current_error();
  error.message = join({op.name, ": ", error.message});
  return error;
}

const Device* common_device(Inputs inputs) {
  const Device* device = nullptr;
  for (const Tensor* input : inputs) {
    if (input->portable) continue;
    if (device && device != input->device) {
      invalid("inputs are on different devices, ", device->name, " and ", input->device->name,
              "; move one of them");
    }
    device = input->device;
  }
  return device ? device : inputs[0]->device;
}

void infer(const Call& call, Inferred& result) try {
  const int wanted = call.op.input_count, given = call.inputs.size();
  if (wanted == Op::kVariadic && given == 0) invalid("needs at least one input");
  if (wanted != Op::kVariadic && given != wanted) invalid("takes ", wanted, " inputs, not ", given);
  result.device = common_device(call.inputs);
  result.compute_in(call.input().dtype);
  call.op.infer(call, result);
} catch (const Error&) {
  const Error error = current_error_in(call.op);
  note_failure(call.inputs,
               call.lengths ? Span<Length>(call.lengths, call.attributes.size()) : Span<Length>(), error);
  throw error;
}

// Casts are ops like any other, so kernels and gradients only ever meet the dtypes that they asked for.
Ref dispatch_with_casts(Context& context, const Call& call, const Inferred& result) {
  Refs operands;
  for (Tensor* input : call.inputs) {
    const DType wanted = operands.empty() ? result.first_operand : result.other_operands;
    operands.emplace_back(input);
    if (input->dtype == wanted) continue;
    operands.back() = dispatch(context, op_named("cast"), {input}, {static_cast<int64_t>(wanted)});
  }
  return dispatch(context, {call.op, borrow(operands), call.attributes, call.lengths});
}

void run_kernel(const Call& call, Tensor& output) {
  bool needs_upload = false;
  for (const Tensor* input : call.inputs) {
    if (input->completion) await_elements(*input);
    needs_upload |= input->portable && output.device->is_gpu && !call.op.is_elementwise();
  }
  if (output.size == 0) return;
  try {
    if (!needs_upload) return call.op.kernel(call, output);
    Refs operands;
    for (Tensor* input : call.inputs)
      operands.push_back(input->portable ? on_device(*input, *output.device) : Ref(input));
    call.op.kernel({call.op, borrow(operands), call.attributes}, output);
  } catch (const Error&) {
    throw current_error_in(call.op);
  }
}

void run_kernel_later(Worker& worker, const Call& call, const Ref& output) {
  output->completion = std::make_shared<Completion>();
  worker.post([&op = call.op, inputs = Refs(call.inputs.begin(), call.inputs.end()),
               attributes = call.attributes.to_vector(), output] {
    Error outcome;
    try {
      run_kernel({op, borrow(inputs), attributes}, *output);
    } catch (...) {
      outcome = current_error();
    }
    output->completion->finish(std::move(outcome));
  });
}

// Gives the result a view of its input, or memory for the kernel to fill.
Ref make_result(const Call& call, const Spec& result, bool* is_view) try {
  Ref view = call.op.view ? call.op.view(call, result) : Ref();
  *is_view = static_cast<bool>(view);
  if (view) return view;
  return call.op.is_elementwise() ? allocate_like(result, call.inputs) : allocate(result);
} catch (const Error&) {
  throw current_error_in(call.op);
}

Ref execute(Context& context, const Call& call, const Spec& result) {
  if (result.device->is_remote() || call.input().device->is_remote()) {
    context.log_op(call.op.name);
    try {
      return execute_remotely(call, result);
    } catch (const Error&) {
      throw current_error_in(call.op);
    }
  }
  bool is_view = false;
  Ref output = make_result(call, result, &is_view);
  context.log_op(call.op.name);
  if (is_view) {
    if (output->completion && !context.background) await_elements(*output);
  } else if (context.background) {
    run_kernel_later(*context.background, call, output);
  } else {
    run_kernel(call, *output);
  }
  return output;
}

}  // namespace

Ref dispatch(Context& context, const Call& call) {
  const ThreadState thread = this_thread;
  throw_if_cancelled(thread);
  const Inputs inputs = call.inputs;
  Inferred result;
  infer(call, result);

  bool symbolic = thread.graph != nullptr, portable = result.shape.rank() == 0;
  for (int index = 0; index < inputs.size(); ++index) {
    if (inputs[index]->dtype != (index == 0 ? result.first_operand : result.other_operands)) {
      return dispatch_with_casts(context, call, result);
    }
    symbolic |= inputs[index]->graph != nullptr;
    portable &= inputs[index]->portable && inputs[index]->device == result.device;
  }

  Ref output =
      symbolic ? destination_graph(inputs)->add(call, result, portable) : execute(context, call, result);
  output->portable = portable;
  if (call.op.gradient && is_floating(output->dtype)) {
    inherit_marks(inputs, *output);
    if (thread.tapes) record_op(call, *output);
  }
  return output;
}

Ref move_to(Context& context, Tensor& tensor, const Device& device) {
  if (tensor.device == &device) return Ref(&tensor);
  return dispatch(context, op_named("to_device"), {&tensor}, {device.id.kind, device.id.number});
}

}  // namespace felloe
