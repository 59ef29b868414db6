"""Tapes, graphs, traced calls and parallel devices. The public classes are built on these in Python."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy

from felloe cimport _capi as c
from felloe._core cimport (
    HAS_GIL, Context, Handles, Integers, Length, Lengths, Op, Operand, Status, Tensor, adopt, adopt_length,
    borrow_status, current, decode, encode, handles_of, report, return_status, take_strings,
)

from types import MethodType
from weakref import WeakMethod, ref

from felloe._core import tensor as as_tensor
from felloe._dtypes import DTYPES, dtype_number
from felloe._inputs import Input


@cython.final
cdef class Strings:
    """An array of C strings."""

    cdef list encoded
    cdef Integers addresses
    cdef const char** items
    cdef int count

    def __cinit__(self, texts):
        self.encoded = [encode(text) for text in texts]
        self.addresses = Integers([<size_t><const char*>text for text in self.encoded])
        self.items, self.count = <const char**>self.addresses.items, self.addresses.count


@cython.final
cdef class Tape:
    cdef c.FL_Tape* handle

    def __cinit__(self, bint persistent):
        cdef Status status = Status()
        self.handle = c.FL_NewTape(persistent, status.handle)
        status.check()

    def __dealloc__(self):
        c.FL_DeleteTape(self.handle)

    def begin(self):
        cdef Status status = Status()
        c.FL_TapeBegin(self.handle, status.handle)
        status.check()

    def end(self):
        cdef Status status = Status()
        c.FL_TapeEnd(self.handle, status.handle)
        status.check()

    def watch(self, Tensor tensor not None):
        cdef Status status = Status()
        c.FL_TapeWatch(self.handle, tensor.handle, status.handle)
        status.check()

    def op_count(self):
        cdef Status status = Status()
        count = c.FL_TapeOpCount(self.handle, status.handle)
        status.check()
        return count

    def gradient(self, targets, seeds, sources):
        cdef Context context = current()
        cdef Status status = Status()
        cdef Handles ends = handles_of(targets), weights = handles_of(seeds), starts = handles_of(sources)
        cdef Handles gradients = Handles(starts.count)
        if weights.count != ends.count:
            raise ValueError(f"there are {ends.count} targets, but {weights.count} output gradients")
        with nogil:
            c.FL_TapeGradient(
                context.handle, self.handle, ends.items, weights.items, ends.count, starts.items,
                starts.count, gradients.items, status.handle,
            )
        status.check()
        return gradients.to_list()


cdef void call_gradient(
    void* state, c.FL_Tensor** incoming, int incoming_count, c.FL_Tensor** outgoing, int count,
    c.FL_Status* status,
) noexcept with gil:
    cdef Handles results
    try:
        results = handles_of((<object>state)(borrowed(incoming, incoming_count)))
        if results.count != count:
            raise ValueError(f"custom_gradient: there are {count} inputs, but got {results.count} gradients")
        for index in range(count):
            outgoing[index] = c.FL_RetainTensor(results.items[index])
    except BaseException as error:
        report(status, error, True)


cdef void release_object(void* state) noexcept with gil:
    Py_DECREF(<object>state)


def attach_gradient(inputs, outputs, gradient):
    cdef Context context = current()
    cdef Status status = Status()
    cdef Handles sources = handles_of(inputs), values = handles_of(outputs), results = Handles(values.count)
    Py_INCREF(gradient)
    c.FL_CustomGradient(
        context.handle, sources.items, sources.count, values.items, values.count,
        <c.FL_GradientFn>call_gradient, <void*>gradient, release_object, results.items, status.handle,
    )
    status.check()
    return results.to_list()


@cython.final
cdef class Program:
    """An FL_Function. Only this module gives one its handle; the library refuses one that has none."""

    cdef c.FL_Function* handle
    cdef int output_count

    def __dealloc__(self):
        c.FL_DeleteFunction(self.handle)

    def call(self, inputs):
        return self.run(tuple(inputs))

    def captures(self, Tensor tensor not None):
        return self.handle != NULL and c.FL_FunctionCaptures(self.handle, tensor.handle) != 0

    cdef list run(self, tuple inputs):
        cdef Context context = current()
        cdef Status status = borrow_status()
        cdef int count = len(inputs), index
        # The inputs, which the tuple keeps alive, and then the outputs.
        cdef c.FL_Tensor** handles = <c.FL_Tensor**>PyMem_Malloc((count + self.output_count) * sizeof(void*))
        if handles == NULL:
            raise MemoryError
        try:
            for index in range(count):
                handles[index] = (<Tensor?>inputs[index]).handle
            with nogil:
                c.FL_FunctionCall(
                    context.handle, self.handle, handles, count, handles + count, self.output_count,
                    status.handle
                )
            return_status(status)
            return [adopt(handles[count + index]) for index in range(self.output_count)]
        finally:
            PyMem_Free(handles)

    def ops(self):
        cdef Status status = Status()
        cdef c.FL_StringList* names = c.FL_FunctionOps(self.handle, status.handle)
        status.check()
        return take_strings(names)

    def inputs(self):
        cdef Status status = Status()
        cdef c.FL_DType dtype
        cdef int64_t shape[c.FL_MAX_RANK]
        cdef const char* device
        found = []
        for index in range(c.FL_FunctionInputCount(self.handle) if self.handle else 0):
            rank = c.FL_FunctionInput(self.handle, index, &dtype, shape, &device, status.handle)
            lengths = []
            for axis in range(rank):
                name = c.FL_FunctionAxisName(self.handle, index, axis)
                lengths.append(shape[axis] if name == NULL else decode(name))
            found.append((DTYPES[dtype], tuple(lengths), decode(device)))
        return found

    def input_names(self):
        count = c.FL_FunctionInputCount(self.handle) if self.handle else 0
        return [decode(c.FL_FunctionInputName(self.handle, index)) for index in range(count)]

    def output_names(self):
        return [decode(c.FL_FunctionOutputName(self.handle, index)) for index in range(self.output_count)]

    def conditions(self):
        cdef Status status = Status()
        cdef c.FL_StringList* texts = c.FL_FunctionConditions(self.handle, status.handle)
        status.check()
        return take_strings(texts)

    def with_input_names(self, names):
        cdef Status status = Status()
        cdef Strings given = Strings(names)
        return adopt_function(
            c.FL_FunctionWithInputNames(self.handle, given.items, given.count, status.handle), status
        )

    def with_output_names(self, names):
        cdef Status status = Status()
        cdef Strings given = Strings(names)
        return adopt_function(
            c.FL_FunctionWithOutputNames(self.handle, given.items, given.count, status.handle), status
        )

    # A call holds the state's lock and may wait for the GIL, so these release the GIL.

    def with_state(self, dict state not None):
        cdef Status status = Status()
        cdef Strings names = Strings(state)
        cdef Handles values = handles_of(state.values())
        cdef c.FL_Function* handle
        with nogil:
            handle = c.FL_FunctionWithState(
                self.handle, names.items, values.items, names.count, status.handle
            )
        return adopt_function(handle, status)

    def state_names(self):
        cdef Status status = Status()
        cdef c.FL_StringList* names = c.FL_FunctionStateNames(self.handle, status.handle)
        status.check()
        return take_strings(names)

    def get_state(self, name):
        cdef Status status = Status()
        cdef Strings given = Strings([name])
        cdef c.FL_Tensor* value
        with nogil:
            value = c.FL_FunctionGetState(self.handle, given.items[0], status.handle)
        status.check()
        return adopt(value)

    def set_state(self, name, Tensor value not None):
        cdef Status status = Status()
        cdef Strings given = Strings([name])
        with nogil:
            c.FL_FunctionSetState(self.handle, given.items[0], value.handle, status.handle)
        status.check()

    def to_bytes(self):
        cdef Status status = Status()
        cdef size_t size = 0
        cdef void* content
        with nogil:
            content = c.FL_FunctionSerialize(self.handle, &size, status.handle)
        status.check()
        try:
            return PyBytes_FromStringAndSize(<char*>content, size)
        finally:
            c.FL_Free(content)

    def save(self, uri):
        cdef Status status = Status()
        cdef bytes name = encode(uri)
        cdef const char* text = name
        with nogil:
            c.FL_FunctionSave(self.handle, text, status.handle)
        status.check()


cdef Program adopt_function(c.FL_Function* handle, Status status):
    status.check()
    cdef Program program = Program()
    program.handle = handle
    program.output_count = c.FL_FunctionOutputCount(handle)
    return program


def parse_program(bytes content not None, device):
    cdef Context context = current()
    cdef Status status = Status()
    cdef bytes name = encode(device)
    cdef const char* place = name
    cdef const char* data = content
    cdef size_t size = len(content)
    cdef c.FL_Function* handle
    with nogil:
        handle = c.FL_FunctionParse(context.handle, data, size, place, status.handle)
    return adopt_function(handle, status)


def load_program(uri, device):
    cdef Context context = current()
    cdef Status status = Status()
    cdef bytes uri_bytes = encode(uri), name = encode(device)
    cdef const char* text = uri_bytes
    cdef const char* place = name
    cdef c.FL_Function* handle
    with nogil:
        handle = c.FL_FunctionLoad(context.handle, text, place, status.handle)
    return adopt_function(handle, status)


cdef object call_in_graph(c.FL_Graph* graph, body, list inputs):
    cdef Status status = Status()
    c.FL_GraphEnter(graph, status.handle)
    status.check()
    try:
        return body(inputs)
    finally:
        c.FL_GraphExit(graph, status.handle)


def is_symbolic(value):
    if type(value) is Length:
        return True
    return type(value) is Tensor and c.FL_TensorIsSymbolic((<Tensor>value).handle) != 0


def is_tracing():
    return c.FL_CurrentGraph() != NULL


def trace(body, specs, dict examples not None, engine):
    """Calls `body`, which returns the outputs, on a list with a symbol for each (dtype, shape, device).

    A string in a shape is the name of a free axis, and `examples` gives each name its example size.
    """
    cdef Context context = current()
    cdef Status status = Status()
    cdef Lengths lengths
    cdef Handles outputs
    cdef c.FL_Tensor* symbol
    cdef c.FL_Graph* graph = c.FL_NewGraph(context.handle, encode(engine), status.handle)
    status.check()
    try:
        inputs, axes = [], {}
        for name, size in examples.items():
            axes[name] = adopt_length(c.FL_GraphFreeAxis(graph, encode(name), size, status.handle), status)
        for dtype, shape, device in specs:
            lengths = Lengths([axes.get(length, length) for length in shape])
            symbol = c.FL_GraphInputWithLengths(
                graph, dtype_number(dtype), lengths.items, lengths.count, encode(device), status.handle
            )
            status.check()
            inputs.append(adopt(symbol))
        outputs = handles_of(call_in_graph(graph, body, inputs))
        return adopt_function(c.FL_GraphFinish(graph, outputs.items, outputs.count, status.handle), status)
    finally:
        c.FL_DeleteGraph(graph)


cdef list borrowed(c.FL_Tensor** handles, int count):
    return [adopt(c.FL_RetainTensor(handles[index])) for index in range(count)]


def trace_while(cond, body, variables, name):
    """Adds a loop to the current graph. `cond` and `body` take a list, and `body` returns one as long."""
    cdef Status status = Status()
    cdef Handles inputs = handles_of(variables), outputs = Handles(inputs.count), condition, results
    cdef c.FL_Graph* graph = c.FL_CurrentGraph()
    cdef c.FL_WhileParams* loop = c.FL_NewWhile(graph, inputs.items, inputs.count, status.handle)
    status.check()
    try:
        cond_inputs = borrowed(<c.FL_Tensor**>loop.cond_inputs, loop.count)
        body_inputs = borrowed(<c.FL_Tensor**>loop.body_inputs, loop.count)
        condition = handles_of([call_in_graph(loop.cond_graph, cond, cond_inputs)])
        results = handles_of(call_in_graph(loop.body_graph, body, body_inputs))
        label = encode(f"while_{c.FL_GraphOpCount(graph)}" if name is None else name)
    except BaseException:
        c.FL_AbortWhile(loop)
        raise
    loop.cond_output = condition.items[0]
    for index in range(min(results.count, loop.count)):
        loop.body_outputs[index] = results.items[index]
    loop.name = label
    c.FL_FinishWhile(loop, outputs.items, status.handle)
    status.check()
    return outputs.to_list()


cdef c.FL_Function* call_engine(
    void* state, const c.FL_Function* traced, c.FL_Status* status
) noexcept with gil:
    cdef Status own
    cdef Program compiled
    try:
        own = Status()
        compiled = (<object>state)(adopt_function(c.FL_CopyFunction(traced, own.handle), own))
        return c.FL_CopyFunction(compiled.handle if compiled is not None else NULL, status)
    except BaseException as error:
        report(status, error, True)
        return NULL


def register_engine(name, compile):
    cdef Status status = Status()
    c.FL_RegisterEngine(encode(name), call_engine, <void*>compile, status.handle)
    status.check()
    Py_INCREF(compile)


def engine_names():
    cdef Status status = Status()
    cdef c.FL_StringList* names = c.FL_EngineNames(status.handle)
    status.check()
    return take_strings(names)


include "_tree.pxi"
include "_guard_checks.pxi"
include "_calls.pxi"
include "_parallel.pxi"
