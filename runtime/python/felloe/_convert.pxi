# Python data to tensors, and to the arrays that the C API takes.

cdef union Element:
    char as_bool
    int32_t as_int32
    int64_t as_int64
    float as_float32
    double as_float64


cdef int[5] WIDTHS = [1, 4, 8, 4, 8]
cdef dict BUFFER_FORMATS = {
    ("?", 1): c.FL_BOOL,
    ("i", 4): c.FL_INT32,
    ("l", 4): c.FL_INT32,
    ("l", 8): c.FL_INT64,
    ("q", 8): c.FL_INT64,
    ("f", 4): c.FL_FLOAT32,
    ("d", 8): c.FL_FLOAT64,
}


cdef void* zeroed(Py_ssize_t count, size_t width) except NULL:
    cdef void* memory = PyMem_Calloc(count + 1, width)
    if memory == NULL:
        raise MemoryError
    return memory


@cython.final
cdef class Handles:
    """An array that owns a reference to each tensor in it."""

    def __cinit__(self, int count):
        self.items = <c.FL_Tensor**>zeroed(count, sizeof(void*))
        self.count = count

    def __dealloc__(self):
        for index in range(self.count):
            c.FL_ReleaseTensor(self.items[index])
        PyMem_Free(self.items)

    cdef list to_list(self):
        return [
            adopt(c.FL_RetainTensor(self.items[index])) if self.items[index] else None
            for index in range(self.count)
        ]


cdef Handles handles_of(tensors):
    cdef tuple given = tuple(tensors)
    cdef Handles handles = Handles(len(given))
    for index in range(handles.count):
        if given[index] is not None:
            handles.items[index] = c.FL_RetainTensor((<Tensor?>given[index]).handle)
    return handles


@cython.final
cdef class Integers:
    def __cinit__(self, values):
        cdef tuple given = tuple(values)
        self.count = len(given)
        self.items = <int64_t*>zeroed(self.count, sizeof(int64_t))
        for index in range(self.count):
            self.items[index] = PyNumber_Index(given[index])

    def __dealloc__(self):
        PyMem_Free(self.items)


cdef inline bint is_number(value):
    # NumPy's float64 is a float too, but has a dtype of its own to honour.
    return type(value) is float or type(value) is int or type(value) is bool


cdef inline int natural_dtype(number):
    return c.FL_FLOAT64 if type(number) is float else c.FL_INT64 if type(number) is int else c.FL_BOOL


cdef int store(number, int dtype, void* to) except -1:
    if dtype == c.FL_FLOAT32:
        (<float*>to)[0] = <double>number
    elif dtype == c.FL_FLOAT64:
        (<double*>to)[0] = number
    elif dtype == c.FL_BOOL:
        (<char*>to)[0] = <bint>number
    elif not fits(int(number), dtype):
        raise OverflowError(f"{number} is out of range for {DTYPES[dtype]}")
    elif dtype == c.FL_INT32:
        (<int32_t*>to)[0] = int(number)
    else:
        (<int64_t*>to)[0] = int(number)
    return 0


cdef bint fits(integer, int dtype) except -1:
    return INT32_MIN <= integer <= INT32_MAX if dtype == c.FL_INT32 else INT64_MIN <= integer <= INT64_MAX


def from_bytes(data, int dtype, shape, device):
    cdef Context context = current()
    cdef Status status = Status()
    cdef Integers lengths = Integers(shape)
    cdef bytes name = encode("cpu" if device is None else device)
    cdef const char* place = name
    cdef c.FL_Tensor* handle
    cdef Py_buffer view
    PyObject_GetBuffer(data, &view, PyBUF_C_CONTIGUOUS)
    with nogil:
        handle = c.FL_NewTensor(
            context.handle, dtype, lengths.items, lengths.count, view.buf, view.len, place, status.handle
        )
    PyBuffer_Release(&view)
    status.check()
    return adopt(handle)


cdef bint flatten(data, list shape, int axis, list numbers) except -1:
    """Returns False on meeting anything but lists, tuples and Python numbers."""
    if not is_number(data) and not isinstance(data, (list, tuple)):
        return False
    if is_number(data) != (axis == len(shape)) or (axis < len(shape) and len(data) != shape[axis]):
        raise ValueError(f"tensor: the nested lists are ragged; the first items give shape {tuple(shape)}")
    if axis == len(shape):
        numbers.append(data)
        return True
    for item in data:
        if not flatten(item, shape, axis + 1, numbers):
            return False
    return True


cdef Tensor from_lists(data, int dtype, device):
    cdef list shape = [], numbers = []
    first = data
    while isinstance(first, (list, tuple)):
        if len(shape) == c.FL_MAX_RANK:
            raise ValueError(f"tensor: a tensor may have at most {c.FL_MAX_RANK} axes")
        shape.append(len(first))
        first = first[0] if len(first) else 0
    if not flatten(data, shape, 0, numbers):
        return None
    if dtype < 0:
        dtype = c.FL_BOOL if numbers else c.FL_FLOAT64
        for number in numbers:
            dtype = max(dtype, natural_dtype(number))
    cdef bytes elements = PyBytes_FromStringAndSize(NULL, len(numbers) * WIDTHS[dtype])
    cdef Py_ssize_t index
    for index in range(len(numbers)):
        store(numbers[index], dtype, PyBytes_AS_STRING(elements) + index * WIDTHS[dtype])
    return from_bytes(elements, dtype, shape, device)


cdef Tensor from_buffer(data, device):
    try:
        view = memoryview(data)
    except (TypeError, ValueError, BufferError):
        return None
    dtype = BUFFER_FORMATS.get((view.format.lstrip("@=<"), view.itemsize))
    if dtype is None:
        return None
    shape = view.shape
    if not view.c_contiguous:
        # NumPy gathers strided elements many times faster than a memoryview does.
        numpy = modules.get("numpy")
        view = numpy.ascontiguousarray(view) if numpy else view.tobytes()
    return from_bytes(view, dtype, shape, device)


cdef bint is_array_like(data) except -1:
    return (
        is_number(data)
        or isinstance(data, (list, tuple, range, int, float))
        or (PyObject_CheckBuffer(data) and not isinstance(data, (bytes, bytearray)))
        or hasattr(data, "__array__")
        or hasattr(data, "__dlpack__")
    )


cdef Tensor through_numpy(data, dtype, device):
    import numpy

    array = numpy.asarray(data)
    if array.dtype.kind not in "biuf" or (dtype is None and array.dtype.name not in NAMES):
        remedy = "; pass dtype= to convert it" if array.dtype.kind in "biuf" else ""
        raise TypeError(f"tensor: dtype {array.dtype} is none of {', '.join(NAMES)}{remedy}")
    return from_buffer(array.astype(array.dtype.name if dtype is None else str(dtype)), device)


def tensor(data, dtype=None, device=None):
    """Copies numbers, nested lists or an array into a tensor, by default of the dtype that NumPy gives."""
    cdef int wanted = -1 if dtype is None else dtype_number(dtype)
    cdef Tensor result = None
    if type(data) is Length:
        data = adopt(length_to_tensor(data, natural_dtype(example_of(data)) if wanted < 0 else wanted))
    if isinstance(data, Tensor):
        result = data if device is None else data.to(device)
    elif not is_array_like(data):
        raise TypeError(f"tensor: cannot make a tensor of {type(data).__name__}")
    elif is_number(data) or isinstance(data, (list, tuple, range)):
        result = from_lists(list(data) if isinstance(data, range) else data, wanted, device)
        if result is None:
            result = package_module("_functions").stack_nested(data, dtype, device)
    elif PyObject_CheckBuffer(data):
        result = from_buffer(data, device)
    elif hasattr(data, "__dlpack__"):
        result = from_dlpack(data, device=device, copy=True)
    if result is None:
        result = through_numpy(data, None if wanted < 0 else DTYPES[wanted], device)
    if wanted >= 0 and wanted != c.FL_TensorDType(result.handle):
        return CAST.apply((result,), (wanted,))
    return result


cdef Tensor filled(shape, Tensor value):
    if c.FL_CurrentGraph() != NULL:
        return FULL._with_lengths(value, shape)
    cdef int64_t[c.FL_MAX_RANK] lengths
    cdef int rank = read_lengths(FULL, shape, lengths)
    if rank == 1 and lengths[0] <= QUICK_ELEMENTS:
        return execute_quick(FULL, value.handle, lengths, rank)
    return execute(FULL, &value.handle, 1, lengths, rank)


def full(shape, fill_value, dtype=None, device=None):
    """A tensor whose elements are all `fill_value`, which is broadcast if it has axes."""
    cdef Tensor value = tensor(fill_value, dtype, device)
    if c.FL_TensorRank(value.handle) > 0:
        return copy_of(Op("broadcast_to")._with_lengths(value, shape))
    return filled(shape, value)


# Making the value would take as long as filling a small tensor with it.
cdef dict digits = {}


cdef Tensor digit(int value, dtype, device):
    if device is not None:
        return tensor(float(value), dtype, device)
    key = 2 * (c.FL_FLOAT64 if dtype is None else <int>dtype_number(dtype)) + value
    if key not in digits:
        digits[key] = tensor(float(value), dtype)
    return digits[key]


def zeros(shape, dtype=None, device=None):
    return filled(shape, digit(0, dtype, device))


def ones(shape, dtype=None, device=None):
    return filled(shape, digit(1, dtype, device))
