/* felloe: a small tensor runtime. This header is its whole C API, and is valid C99 and C++.
 * These rules hold for every call unless its comment says otherwise.
 *
 * Errors. A call that can fail takes an FL_Status last, which must not be null. Success clears it. Failure
 * sets it, and the call returns null, -1 or nothing. Such a call refuses null arguments; one with no status
 * needs valid ones.
 *
 * Ownership. Arguments are borrowed for the call. A result marked "owned" is the caller's to delete or
 * release, and one marked "borrowed" lives as long as the object that it came from. Deleting or releasing
 * null is safe. Objects may be deleted in any order: each keeps alive what it needs.
 *
 * Threads. Each section's heading gives its rule. "Any thread" means that calls on one object may overlap.
 * "One thread" means that they must not. Deleting an object must never overlap with another call on it.
 *
 * Callbacks. They get their `state` back, and must neither throw nor longjmp. A call that takes `state` with
 * a function that frees it owns the state from then on, even if the call fails.
 */
#ifndef FELLOE_H_
#define FELLOE_H_

#include <stddef.h>
#include <stdint.h>

#define FL_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Library. Any thread. ---- */

/* Static strings: the version, and "key=value" lines that describe this build. */
FL_API const char* FL_Version(void);
FL_API const char* FL_BuildInfo(void);
/* Static string: the instruction set of the CPU loops in use. */
FL_API const char* FL_CpuInstructionSet(void);
/* The threads that one CPU op may use, for the whole process. Setting 0 or less restores the default. */
FL_API int FL_ThreadCount(void);
FL_API void FL_SetThreadCount(int count);
/* The tensors alive in the process, for finding leaks. */
FL_API int64_t FL_LiveTensorCount(void);

/* ---- Status. One thread. ---- */

typedef int32_t FL_Code;
enum {
  FL_OK = 0,
  FL_CANCELLED = 1,
  FL_UNKNOWN = 2,
  FL_INVALID_ARGUMENT = 3,
  FL_DEADLINE_EXCEEDED = 4,
  FL_NOT_FOUND = 5,
  FL_ALREADY_EXISTS = 6,
  FL_PERMISSION_DENIED = 7,
  FL_RESOURCE_EXHAUSTED = 8,
  FL_FAILED_PRECONDITION = 9,
  FL_ABORTED = 10,
  FL_OUT_OF_RANGE = 11,
  FL_UNIMPLEMENTED = 12,
  FL_INTERNAL = 13,
  FL_UNAVAILABLE = 14,
  FL_DATA_LOSS = 15,
  FL_UNAUTHENTICATED = 16
};
typedef struct FL_Status FL_Status;

/* Owned; null only when memory has run out. */
FL_API FL_Status* FL_NewStatus(void);
FL_API void FL_DeleteStatus(FL_Status* status);
/* Copies `message`, which may be null. FL_OK has no message, and an unlisted code becomes FL_UNKNOWN. */
FL_API void FL_SetStatus(FL_Status* status, FL_Code code, const char* message);
FL_API FL_Code FL_GetCode(const FL_Status* status);
/* Borrowed until the status next changes; empty for FL_OK. */
FL_API const char* FL_Message(const FL_Status* status);
/* Static string, such as "NOT_FOUND". */
FL_API const char* FL_CodeName(FL_Code code);

/* ---- String lists. Any thread. ---- */

typedef struct FL_StringList FL_StringList;

FL_API void FL_DeleteStringList(FL_StringList* list);
FL_API int64_t FL_StringListCount(const FL_StringList* list);
/* Borrowed; null for a bad index. */
FL_API const char* FL_StringListAt(const FL_StringList* list, int64_t index);

/* ---- Session options. One thread. ---- */

typedef struct FL_SessionOptions FL_SessionOptions;

/* Owned; null only when memory has run out. */
FL_API FL_SessionOptions* FL_NewSessionOptions(void);
FL_API void FL_DeleteSessionOptions(FL_SessionOptions* options);
/* Empty, or a comma-separated list of "local", "ip:port" and "host:port". A malformed entry is
 * FL_INVALID_ARGUMENT. For each entry but "local", FL_NewContext connects to a worker through the registered
 * transport, and is FL_UNIMPLEMENTED if there is none. The local devices are always there. */
FL_API void FL_SetTarget(FL_SessionOptions* options, const char* target, FL_Status* status);
/* A setting that the transport gets when it connects, such as a token. */
FL_API void FL_SetTransportOption(FL_SessionOptions* options, const char* name, const char* value,
                                  FL_Status* status);
/* The number of logical CPU devices, from 1 (the default) to 64. */
FL_API void FL_SetCpuDeviceCount(FL_SessionOptions* options, int count, FL_Status* status);
/* If not 0, ops check their arguments and return, and a background thread runs their kernels in order. */
FL_API void FL_SetAsynchronous(FL_SessionOptions* options, int enabled);
/* `check` is polled now and then by loops and waits, on their own thread. If it returns nonzero, the call
 * that polled it ends with FL_CANCELLED. `state` must outlive the context and every parallel device made from
 * it. */
FL_API void FL_SetInterruptCheck(FL_SessionOptions* options, int (*check)(void* state), void* state);

/* ---- Contexts. Any thread. ---- */

typedef struct FL_Context FL_Context;

/* Owned. Null options mean the defaults. Tensors and functions may move freely between contexts. */
FL_API FL_Context* FL_NewContext(const FL_SessionOptions* options, FL_Status* status);
/* Waits for the context's background work. */
FL_API void FL_DeleteContext(FL_Context* context);
/* Starts or stops logging the name of each op that runs. The log holds the first 2^24 names. */
FL_API void FL_ContextLogOps(FL_Context* context, int enabled);
/* Owned: the names logged so far, oldest first. Empties the log. */
FL_API FL_StringList* FL_ContextTakeOpLog(FL_Context* context, FL_Status* status);

/* ---- Devices. Any thread. ----
 * A device is named in full, "/job:localhost/replica:0/task:0/device:CPU:0", or as "cpu:0", "gpu:0", "cpu" or
 * "gpu". Where a call takes a name, null means "cpu:0". Naming an absent GPU is FL_UNAVAILABLE.
 * The devices of a context's Nth worker, from 0, are "/job:worker/replica:0/task:N/device:CPU:0" and so on.
 */

typedef struct FL_DeviceList FL_DeviceList;

/* Owned. Loads the GPU library, if this build has one. */
FL_API FL_DeviceList* FL_ContextListDevices(FL_Context* context, FL_Status* status);
FL_API void FL_DeleteDeviceList(FL_DeviceList* list);
FL_API int FL_DeviceListCount(const FL_DeviceList* list);
/* Borrowed. A bad index is FL_INVALID_ARGUMENT. The type is "CPU" or "GPU". */
FL_API const char* FL_DeviceListName(const FL_DeviceList* list, int index, FL_Status* status);
FL_API const char* FL_DeviceListType(const FL_DeviceList* list, int index, FL_Status* status);
FL_API int64_t FL_DeviceListMemoryBytes(const FL_DeviceList* list, int index, FL_Status* status);
/* Borrowed: why this process has no GPU; empty if it has one. */
FL_API const char* FL_DeviceListNoGpuReason(const FL_DeviceList* list);

/* ---- Tensors. Any thread. ----
 * A tensor is a reference-counted handle to elements that felloe never changes. */

#define FL_MAX_RANK 16

typedef int32_t FL_DType;
enum { FL_BOOL = 0, FL_INT32 = 1, FL_INT64 = 2, FL_FLOAT32 = 3, FL_FLOAT64 = 4 };
typedef struct FL_Tensor FL_Tensor;
typedef struct FL_Length FL_Length;

/* Owned. Copies exactly the tensor's `bytes` from `data`, in row-major order. A bool takes one byte. */
FL_API FL_Tensor* FL_NewTensor(FL_Context* context, FL_DType dtype, const int64_t* shape, int rank,
                               const void* data, size_t bytes, const char* device, FL_Status* status);
/* Owned. A 0-d tensor of the element at `value`. Unlike others, it may meet tensors of any device. */
FL_API FL_Tensor* FL_NewScalar(FL_DType dtype, const void* value, FL_Status* status);
/* Owned: another reference to the same handle. */
FL_API FL_Tensor* FL_RetainTensor(FL_Tensor* tensor);
FL_API void FL_ReleaseTensor(FL_Tensor* tensor);

FL_API FL_DType FL_TensorDType(const FL_Tensor* tensor);
FL_API int FL_TensorRank(const FL_Tensor* tensor);
/* Borrowed: FL_TensorRank lengths. In a graph with free axes, this and the two counts below describe the
 * tensor at the example sizes only; use FL_TensorLength there. */
FL_API const int64_t* FL_TensorShape(const FL_Tensor* tensor);
FL_API int64_t FL_TensorElementCount(const FL_Tensor* tensor);
FL_API int64_t FL_TensorByteCount(const FL_Tensor* tensor);
/* Static string: the full name of the tensor's device. */
FL_API const char* FL_TensorDevice(const FL_Tensor* tensor);
/* Whether the tensor stands for a value of a graph, and so has no elements. */
FL_API int FL_TensorIsSymbolic(const FL_Tensor* tensor);
/* Whether the tensor comes from an asynchronous context or is on a worker, so that using it may wait. */
FL_API int FL_TensorIsDeferred(const FL_Tensor* tensor);
/* Whether one tensor is a view of the other, or both are views of a third. */
FL_API int FL_TensorsShareMemory(const FL_Tensor* a, const FL_Tensor* b);
/* Waits for the op that made the tensor, and reports its error or that of an op before it. */
FL_API void FL_TensorStatus(FL_Tensor* tensor, FL_Status* status);
/* Waits likewise, then copies the elements to `data` in row-major order. `bytes` is FL_TensorByteCount. */
FL_API void FL_TensorRead(FL_Tensor* tensor, void* data, size_t bytes, FL_Status* status);
/* Likewise for the one element at `position`, which has an index from 0 for each axis. */
FL_API void FL_TensorReadElement(FL_Tensor* tensor, const int64_t* position, void* data, FL_Status* status);
/* Owned: the same elements on another device. Gradients flow back through it. */
FL_API FL_Tensor* FL_TensorToDevice(FL_Context* context, FL_Tensor* tensor, const char* device,
                                    FL_Status* status);

/* DLPack 1.x. Both directions share memory. Exports are flagged read-only. A write to imported memory shows
 * in the tensor, but not in what a tape saved of it. */
struct DLManagedTensorVersioned;
/* Owned. Takes `source` even on failure, and calls its deleter on whichever thread drops the last reference.
 * Work that writes it on a GPU must be complete, or queued on the default stream. */
FL_API FL_Tensor* FL_TensorFromDLPack(struct DLManagedTensorVersioned* source, FL_Status* status);
/* Owned: call its deleter. Waits until the elements are written, so that any stream may read them. */
FL_API struct DLManagedTensorVersioned* FL_TensorToDLPack(FL_Tensor* tensor, FL_Status* status);
/* Writes the DLDeviceType and the number of the tensor's device. A worker's is kDLExtDev, and shares nothing.
 */
FL_API void FL_TensorDLPackDevice(const FL_Tensor* tensor, int32_t* type, int32_t* number);

/* ---- Ops. Any thread. ----
 * Operands broadcast and promote as in NumPy. Attributes are integers, and an axis may count from the end:
 *
 *   elementwise ops, where, matmul, stop_gradient    none
 *   keep_if (zeros unless its 0-d flag is true)      none
 *   cast                                             dtype
 *   sum, prod, mean, max, min, argmax, argmin,       keepdims, axis...; or none, to reduce every axis
 *     any, all
 *   softmax, log_softmax, concat, take, sort,        axis
 *     argsort, cumulative_sum, cumulative_prod
 *   standardize (of the last axis; then epsilon)     none
 *   take_points (then indices for the first axes)    none
 *   take_where (a vector, then a mask)               length of the result
 *   clip_below, clip_above (then the limit)          none
 *   pad (then a 0-d constant)                        mode (constant, edge, reflect, symmetric, wrap: 0 to 4),
 *                                                    then before, after for each axis
 *   searchsorted (a sorted vector, then values)      1 to go after equal elements, or 0
 *   repeat_positions (each position of a vector,     length of the result
 *     as often as its count or bool says)
 *   scatter_positions (for i below the length: i,    length
 *     or length + the last place of i in a vector)
 *   reshape, broadcast_to, full, random_bits         length...; one may be -1 in reshape
 *   transpose                                        axis...
 *   slice                                            start, stop, step for each axis, as in Python
 *   index (a subscript of the first axes)            for each item start, stop, step; or position, 0, 0 to
 *                                                    drop the axis; or 0, 1, 0 for a new axis
 *   unslice (sums slices, put back among zeros)      length, start, stop, step for each axis of each input
 *   scatter_add (sums what take took)                axis, length
 *   arange (its inputs are the start and the step)   length
 *   to_device                                        0 for CPU or 1 for GPU, number (for a worker, call
 *                                                    FL_TensorToDevice)
 */

typedef struct FL_Op FL_Op; /* Static: never deleted. */

FL_API int FL_OpCount(void);
/* Null for a bad index. */
FL_API const FL_Op* FL_OpAt(int index);
FL_API const FL_Op* FL_FindOp(const char* name, FL_Status* status);
/* Static strings. The family is "elementwise", "reduction" and so on. The reason is null if the op has a
 * gradient. */
FL_API const char* FL_OpName(const FL_Op* op);
FL_API const char* FL_OpFamily(const FL_Op* op);
FL_API const char* FL_OpNoGradientReason(const FL_Op* op);
/* -1 means one or more. */
FL_API int FL_OpInputCount(const FL_Op* op);
/* Owned. Runs the op, or adds it to a graph if an input is symbolic or this thread has entered one. */
FL_API FL_Tensor* FL_Execute(FL_Context* context, const FL_Op* op, FL_Tensor* const* inputs, int input_count,
                             const int64_t* attributes, int attribute_count, FL_Status* status);

/* ---- Gradient tapes. One thread; between Begin and End, other threads get FL_FAILED_PRECONDITION. ---- */

typedef struct FL_Tape FL_Tape;

/* Owned. A tape that is not persistent allows one FL_TapeGradient. */
FL_API FL_Tape* FL_NewTape(int persistent, FL_Status* status);
/* Ends the tape first, if it is recording on this thread. */
FL_API void FL_DeleteTape(FL_Tape* tape);
/* From Begin to End the tape records those ops of this thread that have a watched floating input, and watches
 * their results. It records only in the graph that the thread had entered at Begin, if any. Tapes nest. */
FL_API void FL_TapeBegin(FL_Tape* tape, FL_Status* status);
FL_API void FL_TapeEnd(FL_Tape* tape, FL_Status* status);
/* Watching a tensor that is not floating does nothing. */
FL_API void FL_TapeWatch(FL_Tape* tape, FL_Tensor* tensor, FL_Status* status);
/* Whether a tape that is recording on this thread follows the tensor, so that computing with its elements
 * outside felloe would cut a gradient. */
FL_API int FL_TensorIsWatched(const FL_Tensor* tensor);
/* Frees the ops that can no longer matter, and returns how many are left. */
FL_API int64_t FL_TapeOpCount(FL_Tape* tape, FL_Status* status);
/* Writes to `gradients` an owned gradient of the targets' sum for each source, or null where there is no
 * path. `seeds` weighs the targets; it or any of its entries may be null, which means ones. If the targets
 * depend on ops that another thread ran on watched tensors, the call is FL_FAILED_PRECONDITION. */
FL_API void FL_TapeGradient(FL_Context* context, FL_Tape* tape, FL_Tensor* const* targets,
                            FL_Tensor* const* seeds, int target_count, FL_Tensor* const* sources,
                            int source_count, FL_Tensor** gradients, FL_Status* status);

/* Gets a borrowed gradient for each output, and writes an owned one, or leaves null, for each input. */
typedef void (*FL_GradientFn)(void* state, FL_Tensor* const* output_gradients, int output_count,
                              FL_Tensor** input_gradients, int input_count, FL_Status* status);
/* Writes to `results` an owned stand-in for each of `outputs`, whose gradient with respect to `inputs` is
 * `gradient`. In a graph, `gradient` is traced at once. `free_state` may be null, and is called on any
 * thread. If the outputs depend on a tensor that is not among `inputs`, asking for its gradient is
 * FL_FAILED_PRECONDITION. */
FL_API void FL_CustomGradient(FL_Context* context, FL_Tensor* const* inputs, int input_count,
                              FL_Tensor* const* outputs, int output_count, FL_GradientFn gradient,
                              void* state, void (*free_state)(void* state), FL_Tensor** results,
                              FL_Status* status);

/* ---- Graphs. Only the thread that made the graph; others get FL_FAILED_PRECONDITION. ---- */

typedef struct FL_Graph FL_Graph;
typedef struct FL_Function FL_Function;

/* Owned. A null engine means "graph". An unknown one is FL_INVALID_ARGUMENT. */
FL_API FL_Graph* FL_NewGraph(FL_Context* context, const char* engine, FL_Status* status);
/* Exits the graph first, if this thread is in it. */
FL_API void FL_DeleteGraph(FL_Graph* graph);
/* Owned: a symbolic tensor for the graph's next input. Any other tensor that the graph uses is captured. */
FL_API FL_Tensor* FL_GraphInput(FL_Graph* graph, FL_DType dtype, const int64_t* shape, int rank,
                                const char* device, FL_Status* status);
/* From Enter to Exit every op of this thread goes into the graph, even one with no symbolic input. */
FL_API void FL_GraphEnter(FL_Graph* graph, FL_Status* status);
FL_API void FL_GraphExit(FL_Graph* graph, FL_Status* status);
/* Borrowed: the graph that this thread has entered, or null. */
FL_API FL_Graph* FL_CurrentGraph(void);
FL_API int64_t FL_GraphOpCount(const FL_Graph* graph);
/* Owned. Hands the graph to its engine; nothing more can be added, and it must still be deleted. */
FL_API FL_Function* FL_GraphFinish(FL_Graph* graph, FL_Tensor* const* outputs, int output_count,
                                   FL_Status* status);

/* ---- Free axes. The thread of their graph. ----
 * A graph with free axes is traced once, at example sizes, and gives a function that takes other sizes too.
 * An FL_Length is a constant or an expression in the axes' sizes. Every number that depends on a size must
 * reach the graph as one, and every branch on a size must go through FL_LengthDecide. The function is placed
 * wholly on the device of its first input. Every returned length is owned. */

/* Adds a free axis, before the graph's first op. Some input must have it as a length. */
FL_API FL_Length* FL_GraphFreeAxis(FL_Graph* graph, const char* name, int64_t example, FL_Status* status);
/* Constants. A real one is for arithmetic whose result becomes a tensor, such as 1.0 / n. */
FL_API FL_Length* FL_NewLength(int64_t value, FL_Status* status);
FL_API FL_Length* FL_NewRealLength(double value, FL_Status* status);
FL_API void FL_DeleteLength(FL_Length* length);
/* `op` is "add", "subtract", "multiply", "floor_divide", "remainder", "divide", "pow", "min", "max", "less",
 * "less_equal", "equal", "not_equal", "broadcast", or "floor", which ignores `b`. Comparisons give 0 or 1. */
FL_API FL_Length* FL_LengthCompute(const char* op, const FL_Length* a, const FL_Length* b, FL_Status* status);
/* Whether the length is a constant. */
FL_API int FL_LengthIsFixed(const FL_Length* length);
/* Writes the value at the example sizes. Returns 1 if the length is real, in which case `integer` gets 0. */
FL_API int FL_LengthExample(const FL_Length* length, int64_t* integer, double* real);
/* Returns whether the length is nonzero at the example sizes, and makes that a condition of the graph. */
FL_API int FL_LengthDecide(const FL_Length* length, FL_Status* status);
/* Owned, for FL_Free: text such as "batch * 2". */
FL_API char* FL_LengthDescribe(const FL_Length* length, FL_Status* status);
/* Owned: a symbolic 0-d tensor of the length's value, which may meet tensors of any device. */
FL_API FL_Tensor* FL_LengthToTensor(FL_Graph* graph, const FL_Length* length, FL_DType dtype,
                                    FL_Status* status);
FL_API int FL_TensorHasFreeAxes(const FL_Tensor* tensor);
FL_API FL_Length* FL_TensorLength(const FL_Tensor* tensor, int axis, FL_Status* status);
/* As FL_GraphInput. Each length must be a constant or a free axis. */
FL_API FL_Tensor* FL_GraphInputWithLengths(FL_Graph* graph, FL_DType dtype, const FL_Length* const* shape,
                                           int rank, const char* device, FL_Status* status);
/* As FL_Execute. Axes and steps must be constants. */
FL_API FL_Tensor* FL_ExecuteWithLengths(FL_Context* context, const FL_Op* op, FL_Tensor* const* inputs,
                                        int input_count, const FL_Length* const* attributes,
                                        int attribute_count, FL_Status* status);

/* ---- While loops. The thread of their graph. ---- */

/* Everything here belongs to the loop until Finish or Abort frees it. The caller sets the last three. */
typedef struct FL_WhileParams {
  int count;
  FL_Graph* cond_graph;
  FL_Tensor* const* cond_inputs;
  FL_Graph* body_graph;
  FL_Tensor* const* body_inputs;
  FL_Tensor* cond_output;   /* Borrowed: a 0-d bool. */
  FL_Tensor** body_outputs; /* Fill its `count` entries, each borrowed and like its input. */
  const char* name;         /* Borrowed: letters, digits and "_.-/", and unique in the graph. */
} FL_WhileParams;

/* Needs at least one input. The result must go to exactly one of FL_FinishWhile and FL_AbortWhile. */
FL_API FL_WhileParams* FL_NewWhile(FL_Graph* graph, FL_Tensor* const* inputs, int count, FL_Status* status);
/* Adds the loop and writes `count` owned `outputs`. Frees `params` even on failure, which leaves the graph as
 * it was. */
FL_API void FL_FinishWhile(FL_WhileParams* params, FL_Tensor** outputs, FL_Status* status);
FL_API void FL_AbortWhile(FL_WhileParams* params);

/* ---- Functions: finished graphs. Any thread. ---- */

/* Owned: another handle to the same function, which shares its state. */
FL_API FL_Function* FL_CopyFunction(const FL_Function* function, FL_Status* status);
FL_API void FL_DeleteFunction(FL_Function* function);
FL_API int FL_FunctionInputCount(const FL_Function* function);
FL_API int FL_FunctionOutputCount(const FL_Function* function);
/* Writes an input's dtype, up to FL_MAX_RANK lengths and its device's name (static), and returns its rank.
 * The length of a free axis is FL_ANY_BATCH. */
#define FL_ANY_BATCH (-1)
FL_API int FL_FunctionInput(const FL_Function* function, int index, FL_DType* dtype, int64_t* shape,
                            const char** device, FL_Status* status);
/* Borrowed: the name of a free axis of input `index`; null for a fixed axis or a bad index. */
FL_API const char* FL_FunctionAxisName(const FL_Function* function, int index, int axis);
/* Owned: conditions on the free axes, such as "length <= 512". A call that breaks one is FL_INVALID_ARGUMENT.
 */
FL_API FL_StringList* FL_FunctionConditions(const FL_Function* function, FL_Status* status);
/* Borrowed; null for a bad index. Those that were never named are "input_0", "output_0" and so on. */
FL_API const char* FL_FunctionInputName(const FL_Function* function, int index);
FL_API const char* FL_FunctionOutputName(const FL_Function* function, int index);
/* Owned: the same function with a name for each input or output. The names must differ, and none may be
 * empty. */
FL_API FL_Function* FL_FunctionWithInputNames(const FL_Function* function, const char* const* names,
                                              int count, FL_Status* status);
FL_API FL_Function* FL_FunctionWithOutputNames(const FL_Function* function, const char* const* names,
                                               int count, FL_Status* status);
/* Owned: a function with state. Each name must be that of an input and of an output of one dtype and fixed
 * shape. Both disappear from the signature: a call passes the state as the input and replaces it with the
 * output. Calls run one at a time, a failed call changes nothing, and saving stores the current state. */
FL_API FL_Function* FL_FunctionWithState(const FL_Function* function, const char* const* names,
                                         FL_Tensor* const* values, int count, FL_Status* status);
/* Owned. */
FL_API FL_StringList* FL_FunctionStateNames(const FL_Function* function, FL_Status* status);
/* Owned: the current value, which later calls do not change. */
FL_API FL_Tensor* FL_FunctionGetState(const FL_Function* function, const char* name, FL_Status* status);
FL_API void FL_FunctionSetState(FL_Function* function, const char* name, FL_Tensor* value, FL_Status* status);
/* Always FL_UNIMPLEMENTED, because traces at a few sizes cannot vouch for the others. Use FL_GraphFreeAxis.
 */
FL_API FL_Function* FL_FunctionForAnyBatch(FL_Context* context, const FL_Function* const* traces,
                                           const int64_t* batch_sizes, int count, FL_Status* status);
/* Whether `tensor` is one of the handles that the function captured. */
FL_API int FL_FunctionCaptures(const FL_Function* function, const FL_Tensor* tensor);
/* Owned: the names of the function's ops, in order. */
FL_API FL_StringList* FL_FunctionOps(const FL_Function* function, FL_Status* status);
/* Writes owned `outputs`. Inputs must match those traced. Tapes and graphs see its ops one by one. */
FL_API void FL_FunctionCall(FL_Context* context, const FL_Function* function, FL_Tensor* const* inputs,
                            int input_count, FL_Tensor** outputs, int output_count, FL_Status* status);
/* Owned, for FL_Free: the function with its captured tensors, as `*size` bytes. */
FL_API void* FL_FunctionSerialize(const FL_Function* function, size_t* size, FL_Status* status);
FL_API void FL_Free(void* bytes);
/* Owned: the function, placed wholly on `device`. Damage is FL_DATA_LOSS, and a newer format
 * FL_UNIMPLEMENTED. */
FL_API FL_Function* FL_FunctionParse(FL_Context* context, const void* bytes, size_t size, const char* device,
                                     FL_Status* status);
/* The same two, through a filesystem. */
FL_API void FL_FunctionSave(const FL_Function* function, const char* uri, FL_Status* status);
FL_API FL_Function* FL_FunctionLoad(FL_Context* context, const char* uri, const char* device,
                                    FL_Status* status);

/* ---- Tracing engines. Any thread. ----
 * "graph" drops unused ops, folds constants, packs weights and fuses ops; "verbatim" keeps every op as it was
 * traced. */

/* Gets the borrowed, verbatim function, and returns an owned one with the same inputs and outputs. */
typedef FL_Function* (*FL_EngineFn)(void* state, const FL_Function* traced, FL_Status* status);
/* Engines stay for the life of the process, and so must `state`. A name in use is FL_ALREADY_EXISTS. */
FL_API void FL_RegisterEngine(const char* name, FL_EngineFn compile, void* state, FL_Status* status);
/* Owned, and sorted. */
FL_API FL_StringList* FL_EngineNames(FL_Status* status);

/* ---- Parallel devices. Any thread. ----
 * Each component device has a thread. One piece of work is in flight: a second Start waits for the Join.
 * A tape that records from before the Start until after the Join sees every op of the work. */

typedef struct FL_ParallelDevice FL_ParallelDevice;
typedef struct FL_ParallelTensor FL_ParallelTensor;

/* Owned. Logical CPU devices that the context lacks are added to it. */
FL_API FL_ParallelDevice* FL_NewParallelDevice(FL_Context* context, const char* const* devices, int count,
                                               FL_Status* status);
/* Cancels and waits for any work in flight. */
FL_API void FL_DeleteParallelDevice(FL_ParallelDevice* device);
/* Static string: the full name of a component; null for a bad index. */
FL_API const char* FL_ParallelDeviceName(const FL_ParallelDevice* device, int index);
/* Owned. Takes a tensor for each component, all of one dtype, and moves each to its device. */
FL_API FL_ParallelTensor* FL_ParallelPack(FL_ParallelDevice* device, FL_Tensor* const* components, int count,
                                          FL_Status* status);
/* Writes `count` owned components. */
FL_API void FL_ParallelUnpack(const FL_ParallelTensor* tensor, FL_Tensor** components, int count,
                              FL_Status* status);
FL_API void FL_DeleteParallelTensor(FL_ParallelTensor* tensor);
/* Owned: the sum of the components, bit for bit the same on every device. */
FL_API FL_ParallelTensor* FL_ParallelAllReduceSum(FL_ParallelDevice* device, const FL_ParallelTensor* tensor,
                                                  FL_Status* status);
/* Starts an op on every component. */
FL_API void FL_ParallelStartOp(FL_ParallelDevice* device, const FL_Op* op,
                               const FL_ParallelTensor* const* inputs, int input_count,
                               const int64_t* attributes, int attribute_count, FL_Status* status);
/* Runs on the thread of component `index`, and returns an owned tensor or null. */
typedef FL_Tensor* (*FL_ParallelTaskFn)(void* state, int index, FL_Status* status);
/* Starts a task on every component. `state` must live until the Join. */
FL_API void FL_ParallelStart(FL_ParallelDevice* device, FL_ParallelTaskFn task, void* state,
                             FL_Status* status);
/* Waits for every component. A failure cancels the others at their next op, and is reported ahead of
 * FL_CANCELLED. Owned: the results, or null with FL_OK if a task returned none. */
FL_API FL_ParallelTensor* FL_ParallelJoin(FL_ParallelDevice* device, FL_Status* status);
/* Whether this thread's task has been cancelled, for long tasks that run no ops. */
FL_API int FL_IsCancelled(void);

/* ---- Transports: how contexts reach workers. Any thread. ----
 * felloe checks each op and works out its result's shape, so a transport only has to pass work on, in order.
 */

#define FL_TRANSPORT_ABI_VERSION 1

/* Every function is required, may be called from several threads at once, and gets a clear status. felloe
 * numbers the tensors, and never uses a number twice. `upload` and `execute` may return before the work is
 * done; its failure then belongs to the tensor, and to all that is computed from it. */
typedef struct FL_Transport {
  uint32_t abi_version; /* FL_TRANSPORT_ABI_VERSION */
  uint32_t size;        /* sizeof(FL_Transport) */
  void* state;
  /* Returns a connection of the plugin's own. `settings` has a name and then a value for each option. */
  void* (*connect)(void* state, const char* address, const char* const* settings, int setting_count,
                   FL_Status* status);
  /* Called once, when the context and its tensors on the worker have all gone. */
  void (*disconnect)(void* connection);
  /* Borrowed: the worker's name for a device, such as "CPU:0" or "GPU:1"; null past the last. */
  const char* (*device)(void* connection, int index, int64_t* memory_bytes);
  /* Makes a tensor of `bytes` row-major bytes. */
  void (*upload)(void* connection, uint64_t tensor, int device, FL_DType dtype, const int64_t* shape,
                 int rank, const void* data, int64_t bytes, FL_Status* status);
  /* Makes a tensor as FL_Execute would. "to_device" has no attributes here, and moves its input to `device`.
   */
  void (*execute)(void* connection, uint64_t tensor, int device, const char* op, const uint64_t* inputs,
                  int input_count, const int64_t* attributes, int attribute_count, FL_Status* status);
  /* Waits for a tensor and reports its failure. Unless `bytes` is 0, also copies all its elements to `data`.
   */
  void (*download)(void* connection, uint64_t tensor, void* data, int64_t bytes, FL_Status* status);
  /* Must not wait for the worker. The tensor may be one whose making failed. */
  void (*release)(void* connection, uint64_t tensor);
} FL_Transport;

/* Copies the table. It stays for the life of the process, and so must `state`. Another version or size is
 * FL_FAILED_PRECONDITION, and a second transport FL_ALREADY_EXISTS. */
FL_API void FL_RegisterTransport(const FL_Transport* table, FL_Status* status);

/* ---- Filesystems. Any thread. ----
 * A URI is "scheme://..." or a local path. A build without this layer answers FL_UNIMPLEMENTED. */

#define FL_FILESYSTEM_ABI_VERSION 1

typedef struct FL_FileInfo {
  int64_t size;
  uint64_t signature; /* Changes when the contents do. */
} FL_FileInfo;

/* What a plugin provides. Every function may be called from several threads at once, and gets the whole URI
 * and a clear status. All are required but `write`. */
typedef struct FL_Filesystem {
  uint32_t abi_version; /* FL_FILESYSTEM_ABI_VERSION */
  uint32_t size;        /* sizeof(FL_Filesystem) */
  const char* scheme;
  void* state;
  /* Called once, when the scheme is unregistered and its last file closed. */
  void (*cleanup)(void* state);
  void (*stat)(void* state, const char* uri, FL_FileInfo* info, FL_Status* status);
  /* Returns a file of the plugin's own, which felloe hands to `close` once. */
  void* (*open)(void* state, const char* uri, FL_Status* status);
  /* Behaves as FL_FileRead. */
  int64_t (*read)(void* file, int64_t offset, int64_t count, void* buffer, FL_Status* status);
  void (*close)(void* file);
  /* Replaces the whole file. */
  void (*write)(void* state, const char* uri, const void* data, int64_t count, FL_Status* status);
} FL_Filesystem;

/* A plugin library exports this. The table must stay valid while the library is loaded. */
FL_API const FL_Filesystem* FL_InitFilesystemPlugin(FL_Status* status);

/* Copies the table. Another version or size is FL_FAILED_PRECONDITION, and a scheme in use FL_ALREADY_EXISTS.
 * If the table is refused, `cleanup` is not called and `state` stays the caller's. */
FL_API void FL_RegisterFilesystem(const FL_Filesystem* table, FL_Status* status);
/* Loads a plugin library, for good, and registers its table. */
FL_API void FL_LoadFilesystemPlugin(const char* path, FL_Status* status);
/* Files that are open stay readable. */
FL_API void FL_UnregisterFilesystem(const char* scheme, FL_Status* status);
/* Owned, and sorted. */
FL_API FL_StringList* FL_FilesystemSchemes(FL_Status* status);

typedef struct FL_File FL_File;

FL_API void FL_StatFile(const char* uri, FL_FileInfo* info, FL_Status* status);
/* Owned. */
FL_API FL_File* FL_OpenFile(const char* uri, FL_Status* status);
FL_API void FL_CloseFile(FL_File* file);
/* Returns the bytes read. Fewer than `count` means the end of the file, with FL_OUT_OF_RANGE; other errors
 * give -1. */
FL_API int64_t FL_FileRead(FL_File* file, int64_t offset, int64_t count, void* buffer, FL_Status* status);
/* Replaces the whole file; a local one atomically. */
FL_API void FL_WriteFile(const char* uri, const void* data, int64_t count, FL_Status* status);

/* NumPy's .npy format. The result is owned, and a damaged file is FL_DATA_LOSS. */
FL_API FL_Tensor* FL_LoadNpy(FL_Context* context, const char* uri, const char* device, FL_Status* status);
FL_API void FL_SaveNpy(FL_Tensor* tensor, const char* uri, FL_Status* status);

/* ---- Block caches. Any thread. ---- */

typedef struct FL_BlockCache FL_BlockCache;

typedef struct FL_BlockCacheStats {
  int64_t bytes, blocks, hits, fetches;
} FL_BlockCacheStats;

/* Owned. Until it is deleted, files opened under `scheme` are read through it. Blocks older than
 * `max_staleness` seconds are dropped; 0 means never. `clock` gives seconds, on any thread; null means the
 * system's steady clock. `clock_state` must outlive the cache. */
FL_API FL_BlockCache* FL_NewBlockCache(const char* scheme, int64_t block_size, int64_t max_bytes,
                                       double max_staleness, double (*clock)(void* state), void* clock_state,
                                       FL_Status* status);
/* Files that are open stay readable, uncached. */
FL_API void FL_DeleteBlockCache(FL_BlockCache* cache);
FL_API void FL_BlockCacheGetStats(const FL_BlockCache* cache, FL_BlockCacheStats* stats);

#ifdef __cplusplus
}
#endif

#endif /* FELLOE_H_ */
