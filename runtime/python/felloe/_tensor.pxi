# The Tensor class.

cdef Tensor adopt(c.FL_Tensor* handle):
    cdef Tensor result = allocate_object(Tensor)
    result.handle = handle
    return result


cdef extern from *:
    """
    static PyObject* allocate_object(PyTypeObject* type) { return type->tp_alloc(type, 0); }
    """
    object allocate_object(type cls)


cdef int read_into(Tensor source, target) except -1:
    cdef Status status = Status()
    cdef Py_buffer view
    PyObject_GetBuffer(target, &view, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)
    with nogil:
        c.FL_TensorRead(source.handle, view.buf, view.len, status.handle)
    PyBuffer_Release(&view)
    return status.check()


cdef int64_t[c.FL_MAX_RANK] ORIGIN


cdef object element_at(Tensor source, const int64_t* position):
    cdef Status status = borrow_status()
    cdef Element element
    with nogil:
        c.FL_TensorReadElement(source.handle, position, &element, status.handle)
    return_status(status)
    cdef int dtype = c.FL_TensorDType(source.handle)
    if dtype == c.FL_FLOAT32:
        return element.as_float32
    if dtype == c.FL_FLOAT64:
        return element.as_float64
    if dtype == c.FL_BOOL:
        return element.as_bool != 0
    return element.as_int32 if dtype == c.FL_INT32 else element.as_int64


cdef object only_element(Tensor source):
    if c.FL_TensorElementCount(source.handle) != 1:
        raise ValueError(f"only one element can be a number or a truth value, not shape {source.shape}")
    note_read(source)
    return element_at(source, ORIGIN)


cdef inline int note_read(Tensor source, bint is_export=False) except -1:
    """Tells a trace that it depends on the elements of a tensor from outside."""
    if c.FL_CurrentGraph() != NULL and not c.FL_TensorIsSymbolic(source.handle):
        package_module("_guards").note_read(source, is_export)
    return 0


cdef int note_export(Tensor source) except -1:
    """Refuses to hand a watched tensor to another library, where its gradient would be lost."""
    if c.FL_TensorIsWatched(source.handle):
        package_module("_autodiff").check_export(source)
    return note_read(source, True)


cdef object package_module(name):
    return __import__(f"felloe.{name}", fromlist=[name])


@cython.final
cdef class Tensor(Operand):
    """An immutable array on a device. Make one with `felloe.tensor`."""

    def __cinit__(self, *arguments, **keywords):
        # `adopt` does not come through here, so no Tensor ever lacks its handle.
        raise TypeError("make a Tensor with felloe.tensor(data)")

    def __dealloc__(self):
        c.FL_ReleaseTensor(self.handle)

    @property
    def shape(self):
        if c.FL_TensorHasFreeAxes(self.handle):
            return symbolic_shape(self)
        cdef const int64_t* lengths = c.FL_TensorShape(self.handle)
        return tuple([lengths[axis] for axis in range(c.FL_TensorRank(self.handle))])

    @property
    def ndim(self):
        return c.FL_TensorRank(self.handle)

    @property
    def size(self):
        if c.FL_TensorHasFreeAxes(self.handle):
            return prod(symbolic_shape(self))
        return c.FL_TensorElementCount(self.handle)

    @property
    def dtype(self):
        return DTYPES[c.FL_TensorDType(self.handle)]

    @property
    def device(self):
        return decode(c.FL_TensorDevice(self.handle))

    @property
    def T(self):
        cdef int64_t[c.FL_MAX_RANK] axes
        cdef int axis, rank = c.FL_TensorRank(self.handle)
        for axis in range(rank):
            axes[axis] = rank - 1 - axis
        return execute_quick(TRANSPOSE, self.handle, axes, rank)

    @property
    def mT(self):
        cdef int64_t[c.FL_MAX_RANK] axes
        cdef int axis, rank = c.FL_TensorRank(self.handle)
        if rank < 2:
            raise ValueError(f"matrix_transpose: shape {self.shape} has fewer than two axes")
        for axis in range(rank):
            axes[axis] = axis if axis < rank - 2 else 2 * rank - 3 - axis
        return execute_quick(TRANSPOSE, self.handle, axes, rank)

    def wait(self):
        """Waits until the tensor is computed, and raises the error of the op that made it, if that failed."""
        cdef Status status = Status()
        with nogil:
            c.FL_TensorStatus(self.handle, status.handle)
        status.check()
        return self

    def to(self, device):
        """The same elements on another device."""
        cdef Context context = current()
        cdef Status status = Status()
        cdef bytes name = encode(device)
        cdef const char* place = name
        cdef c.FL_Tensor* moved
        with nogil:
            moved = c.FL_TensorToDevice(context.handle, self.handle, place, status.handle)
        status.check()
        return adopt(moved)

    def astype(self, dtype):
        return tensor(self, dtype)

    def reshape(self, *shape):
        return RESHAPE._with_lengths(self, shape[0] if len(shape) == 1 else shape)

    def numpy(self):
        """A copy of the elements. `numpy.from_dlpack(tensor)` shares them instead."""
        import numpy

        if c.FL_TensorIsSymbolic(self.handle):
            self.wait()  # Raises the error that explains it.
        note_read(self)
        array = numpy.empty(self.shape, NAMES[c.FL_TensorDType(self.handle)])
        read_into(self, array)
        return array

    def _elements(self):
        elements = bytearray(c.FL_TensorByteCount(self.handle))
        read_into(self, elements)
        return elements

    def _is_watched(self):
        return c.FL_TensorIsWatched(self.handle) != 0

    def _shares_memory(self, Tensor other not None):
        return c.FL_TensorsShareMemory(self.handle, other.handle) != 0

    def _has_own_elements(self):
        """Returns whether the elements are in this process, rather than symbolic or on a worker."""
        return not c.FL_TensorIsSymbolic(self.handle) and "localhost" in self.device

    def _items_at(self, positions):
        """Runs no op, so it works inside a trace, and leaves no mark on tapes or in the log."""
        cdef Integers position
        items = []
        for each in positions:
            position = Integers(each)
            if position.count != c.FL_TensorRank(self.handle):
                raise IndexError(f"position {each} does not fit shape {self.shape}")
            items.append(element_at(self, position.items))
        return items

    def tolist(self):
        note_read(self)
        items = memoryview(self._elements()).cast("?iqfd"[c.FL_TensorDType(self.handle)]).tolist()
        return package_module("_display").nest(items, self.shape)

    def item(self):
        return only_element(self)

    def __bool__(self):
        return bool(only_element(self))

    def __int__(self):
        return int(only_element(self))

    def __float__(self):
        return float(only_element(self))

    def __index__(self):
        if self.ndim != 0 or c.FL_TensorDType(self.handle) not in (c.FL_INT32, c.FL_INT64):
            raise TypeError(f"only a 0-d integer tensor is an index, not {self.dtype} {self.shape}")
        return self.item()

    def __format__(self, specification):
        return format(self.item(), specification) if specification else str(self)

    def __len__(self):
        if self.ndim == 0:
            raise TypeError("a 0-d tensor has no length")
        if c.FL_TensorHasFreeAxes(self.handle):
            return PyNumber_Index(symbolic_shape(self)[0])
        return c.FL_TensorShape(self.handle)[0]

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key):
        return subscript(self, key)

    def __setitem__(self, key, value):
        raise TypeError("a tensor is immutable; make a new one with felloe.where or felloe.scatter")

    def __repr__(self):
        if c.FL_TensorIsSymbolic(self.handle):
            elements = "<symbolic>"
        else:
            elements = package_module("_display").preview(self)
        device = self.device.rpartition("device:")[2].lower()
        return f"Tensor({elements}, shape={self.shape}, dtype={self.dtype}, device={device})"

    def __reduce__(self):
        # A logical CPU device or a worker may not exist where the tensor is loaded.
        device = self.device if "localhost" in self.device and "GPU" in self.device else None
        return from_bytes, (self._elements(), c.FL_TensorDType(self.handle), self.shape, device)

    def __array_namespace__(self, /, *, api_version=None):
        return package_module("_array_api").namespace(api_version)

    def to_device(self, device, /, *, stream=None):
        if stream is not None:
            raise ValueError("to_device: felloe has one stream for each device, so pass no stream")
        return self.to(device)

    def __copy__(self):
        return self

    def __array__(self, dtype=None, copy=None):
        import numpy

        if copy is not False:
            note_export(self)
            return numpy.asarray(self.numpy(), dtype)
        if dtype is not None and numpy.dtype(dtype) != numpy.dtype(self.dtype.name):
            raise ValueError(f"converting {self.dtype} to {numpy.dtype(dtype)} needs a copy, and copy=False")
        if self.__dlpack_device__() != (1, 0):
            raise ValueError(f"a tensor on {self.device} must be copied to NumPy, and copy=False")
        return numpy.from_dlpack(self)

    def __dlpack_device__(self):
        cdef int32_t kind, number
        c.FL_TensorDLPackDevice(self.handle, &kind, &number)
        return kind, number

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        # The export waits for the device, so every stream is safe.
        note_export(self)
        versioned = max_version is not None and max_version[0] >= 1
        # Before DLPack 1.0 there is no read-only flag, so such a consumer gets a copy.
        if not versioned and copy is False:
            raise BufferError("a tensor is read-only, so only a consumer of DLPack 1.0 or later can share it")
        source = copy_of(self) if copy or not versioned else self
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if tuple(dl_device) != (1, 0) or copy is False:
                raise BufferError(f"cannot share a tensor on {self.device} with DLPack device {dl_device}")
            source = self.to("cpu")
        return to_capsule(source, versioned, source is not self)
