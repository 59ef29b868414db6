# Symbolic lengths, which take the place of Python numbers in a trace with free axes.


@cython.final
cdef class Length:
    """A number that depends on the size of a free axis.

    Arithmetic gives another `Length`. A comparison gives its answer at the example sizes, and makes that
    answer a condition of the graph. Anything that needs the plain number is refused.
    """

    # Makes NumPy's operators defer to these.
    __array_ufunc__ = None

    def __cinit__(self, *arguments, **keywords):
        raise TypeError("a Length comes from the shape of a tensor with a free axis")

    def __dealloc__(self):
        c.FL_DeleteLength(self.handle)

    @property
    def __class__(self):
        # Code that asks `isinstance(n, int)` must take the same branch as it does outside a trace.
        return type(example_of(self))

    def __repr__(self):
        cdef Status status = Status()
        cdef char* text = c.FL_LengthDescribe(self.handle, status.handle)
        status.check()
        try:
            return decode(text)
        finally:
            c.FL_Free(text)

    def __add__(self, other):
        return arithmetic("add", self, other)

    def __radd__(self, other):
        return arithmetic("add", other, self)

    def __sub__(self, other):
        return arithmetic("subtract", self, other)

    def __rsub__(self, other):
        return arithmetic("subtract", other, self)

    def __mul__(self, other):
        return arithmetic("multiply", self, other)

    def __rmul__(self, other):
        return arithmetic("multiply", other, self)

    def __truediv__(self, other):
        return arithmetic("divide", self, other)

    def __rtruediv__(self, other):
        return arithmetic("divide", other, self)

    def __floordiv__(self, other):
        return arithmetic("floor_divide", self, other)

    def __rfloordiv__(self, other):
        return arithmetic("floor_divide", other, self)

    def __mod__(self, other):
        return arithmetic("remainder", self, other)

    def __rmod__(self, other):
        return arithmetic("remainder", other, self)

    def __pow__(self, other, modulus):
        return arithmetic("pow", self, other) if modulus is None else NotImplemented

    def __rpow__(self, other, modulus):
        return arithmetic("pow", other, self) if modulus is None else NotImplemented

    def __divmod__(self, other):
        return self // other, self % other

    def __neg__(self):
        return self * -1

    def __pos__(self):
        return self

    def __abs__(self):
        return compute_length("max", self, -self)

    def __floor__(self):
        return compute_length("floor", self, 0)

    def __ceil__(self):
        return -compute_length("floor", -self, 0)

    def __richcmp__(self, other, int comparison):
        name = COMPARISON_NAMES[comparison]
        if name == "greater" or name == "greater_equal":
            answer = arithmetic(name.replace("greater", "less"), other, self)
        else:
            answer = arithmetic(name, self, other)
        return bool(answer) if type(answer) is Length or type(answer) is int else answer

    def __hash__(self):
        # A length would miss the key that its size equals, and so silently take another branch. einops only
        # uses shapes as the keys of a cache, where a miss does no harm.
        if _getframe().f_globals.get("__name__") != "einops.einops":
            raise TypeError(f"{self!r} depends on a free axis, so it cannot be a key; compare it with ==")
        return id(self)

    def __bool__(self):
        cdef Status status = Status()
        answer = c.FL_LengthDecide(self.handle, status.handle)
        status.check()
        return answer != 0

    def __index__(self):
        raise not_a_number(self, "Use it in shapes, slices and arithmetic, and loop with while_loop")

    def __int__(self):
        raise not_a_number(self, "Leave out int(), or round with math.floor or math.ceil")

    def __float__(self):
        raise not_a_number(self, "Use arithmetic, such as n ** 0.5, or felloe's functions on it")

    def __array__(self, dtype=None, copy=None):
        raise not_a_number(self, "Use felloe's functions or math.prod in place of NumPy's")


cdef object not_a_number(Length length, remedy):
    from felloe.errors import InvalidArgumentError

    return InvalidArgumentError(f"{length!r} depends on a free axis, so it has no single value. {remedy}")


cdef object example_of(number):
    """Returns the value of a `Length` at the example sizes. A Python number is returned as it is."""
    cdef int64_t integer
    cdef double real
    if type(number) is not Length:
        return number
    if c.FL_LengthExample((<Length>number).handle, &integer, &real):
        return real
    return integer


cdef Length wrap_length(c.FL_Length* handle, Status status):
    status.check()
    cdef Length length = allocate_object(Length)
    length.handle = handle
    return length


cdef object adopt_length(c.FL_Length* handle, Status status):
    """Takes over a handle, and returns a Python number if the length is a constant."""
    cdef Length length = wrap_length(handle, status)
    return example_of(length) if c.FL_LengthIsFixed(handle) else length


cdef Length as_length(number):
    if type(number) is Length:
        return number
    cdef Status status = Status()
    if type(number) is float:
        return wrap_length(c.FL_NewRealLength(number, status.handle), status)
    return wrap_length(c.FL_NewLength(PyNumber_Index(number), status.handle), status)


cpdef object compute_length(str op, a, b):
    """Applies an operator of FL_LengthCompute to lengths or Python numbers, and adds no condition."""
    cdef Length left = as_length(a), right = as_length(b)
    cdef Status status = Status()
    return adopt_length(c.FL_LengthCompute(encode(op), left.handle, right.handle, status.handle), status)


cdef object arithmetic(str op, a, b):
    other = b if type(a) is Length else a
    if is_number(other) or type(other) is Length:
        return compute_length(op, a, b)
    # An array or a NumPy scalar has a dtype of its own, which only a tensor can keep.
    return Op(op).apply((a, b)) if hasattr(other, "__array__") else NotImplemented


@cython.final
cdef class Lengths:
    """An array of handles to lengths, made from lengths and integers."""

    def __cinit__(self, values):
        self.owners = [as_length(value) for value in values]
        self.count = len(self.owners)
        self.items = <const c.FL_Length**>zeroed(self.count, sizeof(void*))
        for index in range(self.count):
            self.items[index] = (<Length>self.owners[index]).handle

    def __dealloc__(self):
        PyMem_Free(self.items)


cdef bint has_length(tuple values) except -1:
    for value in values:
        if type(value) is Length:
            return True
    return False


cdef tuple symbolic_shape(Tensor x):
    cdef Status status = Status()
    cdef list shape = []
    for axis in range(c.FL_TensorRank(x.handle)):
        shape.append(adopt_length(c.FL_TensorLength(x.handle, axis, status.handle), status))
    return tuple(shape)


cdef c.FL_Tensor* length_to_tensor(Length length, int dtype) except NULL:
    cdef Status status = Status()
    cdef c.FL_Tensor* handle = c.FL_LengthToTensor(c.FL_CurrentGraph(), length.handle, dtype, status.handle)
    status.check()
    return handle


cdef Tensor execute_with_lengths(Op op, Handles inputs, Lengths attributes):
    cdef Context context = current()
    cdef Status status = Status()
    cdef c.FL_Tensor* result = c.FL_ExecuteWithLengths(
        context.handle, op.handle, inputs.items, inputs.count, attributes.items, attributes.count,
        status.handle
    )
    status.check()
    return adopt(result)
