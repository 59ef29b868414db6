# Calling ops. Tiny ones keep the GIL and share a status, as either would cost more than the op.

cdef enum:
    QUICK_ELEMENTS = 256

cdef Status quick_status = Status()
# In the order of Python's Py_LT to Py_GE.
cdef tuple COMPARISON_NAMES = ("less", "less_equal", "equal", "not_equal", "greater", "greater_equal")


cdef inline bint is_quick(c.FL_Tensor* operand) noexcept:
    return c.FL_TensorElementCount(operand) <= QUICK_ELEMENTS and not c.FL_TensorIsDeferred(operand)


cdef Tensor execute(Op op, c.FL_Tensor** inputs, int count, const int64_t* attributes, int attribute_count):
    cdef Context context = current()
    cdef Status status = borrow_status()
    cdef c.FL_Tensor* result
    with nogil:
        result = c.FL_Execute(
            context.handle, op.handle, inputs, count, attributes, attribute_count, status.handle
        )
    return_status(status)
    return adopt(result)


cdef Tensor execute_quick(Op op, c.FL_Tensor* operand, const int64_t* attributes, int attribute_count):
    """For an op that takes no time, such as one that makes a view."""
    if entered_count > 0 or c.FL_TensorIsDeferred(operand):
        return execute(op, &operand, 1, attributes, attribute_count)
    cdef c.FL_Tensor* result = c.FL_Execute(
        default_context.handle, op.handle, &operand, 1, attributes, attribute_count, quick_status.handle
    )
    if result == NULL:
        quick_status.check()
    return adopt(result)


cdef inline tuple as_tuple(lengths):
    if type(lengths) is tuple:
        return lengths
    if type(lengths) is int or not hasattr(lengths, "__iter__") or getattr(lengths, "ndim", None) == 0:
        return (lengths,)
    return tuple(lengths)


cdef int read_lengths(Op op, lengths, int64_t* items) except -1:
    """Copies one integer, or up to FL_MAX_RANK of them, and returns how many there are."""
    cdef tuple given = as_tuple(lengths)
    if len(given) > c.FL_MAX_RANK:
        from felloe.errors import InvalidArgumentError

        message = f"{op.name}: a tensor may have at most {c.FL_MAX_RANK} axes, not {len(given)}"
        raise InvalidArgumentError(message)
    try:
        for index in range(len(given)):
            items[index] = PyNumber_Index(given[index])
    except (TypeError, OverflowError) as error:
        raise type(error)(f"{op.name}: axes and lengths must be 64-bit integers, not {given}") from None
    return len(given)


cdef inline Tensor execute_plain(Op op, c.FL_Tensor** inputs, int count):
    if entered_count > 0 or not is_quick(inputs[0]) or (count == 2 and not is_quick(inputs[1])):
        return execute(op, inputs, count, NULL, 0)
    cdef c.FL_Tensor* result = c.FL_Execute(
        default_context.handle, op.handle, inputs, count, NULL, 0, quick_status.handle
    )
    if result == NULL:
        quick_status.check()
    return adopt(result)


cdef c.FL_Tensor* new_scalar(Op op, number, int beside) except NULL:
    """As in NumPy, a number takes the dtype of the tensor beside it, if that is of its kind or wider."""
    cdef int dtype = beside
    cdef Element element
    given, number = number, example_of(number)
    if type(number) is float:
        dtype = beside if beside >= c.FL_FLOAT32 else c.FL_FLOAT64
    elif type(number) is int and beside < c.FL_FLOAT32:
        dtype = c.FL_INT64 if beside == c.FL_BOOL else beside
        if op.takes_any_integer and not fits(number, dtype):
            dtype = c.FL_INT64 if fits(number, c.FL_INT64) else c.FL_FLOAT64
    if type(given) is Length:
        is_compared = op.takes_any_integer and dtype == c.FL_INT32
        return length_to_tensor(given, c.FL_INT64 if is_compared else dtype)
    store(number, dtype, &element)
    cdef Status status = quick_status if HAS_GIL else Status()
    cdef c.FL_Tensor* scalar = c.FL_NewScalar(dtype, &element, status.handle)
    if scalar == NULL:
        status.check()
    return scalar


cdef object binary(Op op, left, right):
    cdef c.FL_Tensor* inputs[2]
    cdef int scalar_at
    if type(left) is Tensor and type(right) is Tensor:
        inputs[0], inputs[1] = (<Tensor>left).handle, (<Tensor>right).handle
        return execute_plain(op, inputs, 2)
    if type(left) is Tensor and is_number(right):
        scalar_at, inputs[0] = 1, (<Tensor>left).handle
    elif type(right) is Tensor and is_number(left):
        scalar_at, inputs[1] = 0, (<Tensor>right).handle
    else:
        return op.apply((left, right))
    inputs[scalar_at] = new_scalar(op, right if scalar_at else left, c.FL_TensorDType(inputs[1 - scalar_at]))
    try:
        return execute_plain(op, inputs, 2)
    finally:
        c.FL_ReleaseTensor(inputs[scalar_at])


cdef inline object operator(Op op, left, right, other):
    if type(other) is Tensor or is_number(other) or isinstance(other, Operand) or is_array_like(other):
        return binary(op, left, right)
    return NotImplemented


cdef list as_tensors(Op op, tuple operands):
    """Data that is not yet a tensor goes to the device of the first operand that is."""
    device = None
    for operand in reversed(operands):
        if type(operand) is Tensor:
            device = operand.device
    cdef list tensors = [
        operand if type(operand) in (Tensor, Length) or is_number(operand) else tensor(operand, None, device)
        for operand in operands
    ]
    cdef int beside = -1
    for index in range(1 if op is WHERE else 0, len(tensors)):
        if type(tensors[index]) is Tensor:
            beside = max(beside, c.FL_TensorDType((<Tensor>tensors[index]).handle))
    for index, operand in enumerate(tensors):
        if type(operand) is Tensor:
            continue
        if beside < 0 or (op is WHERE and index == 0):
            tensors[index] = tensor(operand, None, device)
        else:
            tensors[index] = adopt(new_scalar(op, operand, beside))
    return tensors


@cython.final
cdef class Op:
    """An entry of the op table."""

    def __cinit__(self, name):
        cdef Status status = Status()
        self.handle = c.FL_FindOp(encode(name), status.handle)
        status.check()
        self.takes_any_integer = name == "divide" or name in COMPARISON_NAMES

    @property
    def name(self):
        return decode(c.FL_OpName(self.handle))

    @property
    def family(self):
        return decode(c.FL_OpFamily(self.handle))

    @property
    def input_count(self):
        """-1 means one or more."""
        return c.FL_OpInputCount(self.handle)

    @property
    def no_gradient_reason(self):
        cdef const char* reason = c.FL_OpNoGradientReason(self.handle)
        return None if reason == NULL else decode(reason)

    def __repr__(self):
        return f"<felloe op {self.name}>"

    def __reduce__(self):
        return Op, (self.name,)

    def _unary(self, x):
        if type(x) is Tensor:
            return execute_plain(self, &(<Tensor>x).handle, 1)
        return self.apply((x,))

    def _binary(self, x1, x2):
        return binary(self, x1, x2)

    cpdef object _with_lengths(self, x, lengths):
        """Runs an op of one input whose attributes are a shape or axes."""
        cdef int64_t[c.FL_MAX_RANK] items
        lengths = as_tuple(lengths)
        if has_length(lengths):
            return self.apply((x,), lengths)
        cdef int count = read_lengths(self, lengths, items)
        if type(x) is not Tensor:
            return self.apply((x,), [items[index] for index in range(count)])
        return execute(self, &(<Tensor>x).handle, 1, items, count)

    def _as_tensors(self, operands):
        return as_tensors(self, tuple(operands))

    def apply(self, operands, attributes=()):
        """Runs the op with the integer attributes that felloe.h lists for it."""
        operands = tuple(operands)
        for operand in operands:
            if type(operand) is not Tensor and isinstance(operand, Operand):
                return operand._apply(self, operands, attributes)
        cdef Handles inputs = handles_of(as_tensors(self, operands))
        cdef Integers integers
        attributes = tuple(attributes)
        if has_length(attributes):
            return execute_with_lengths(self, inputs, Lengths(attributes))
        try:
            integers = Integers(attributes)
        except (TypeError, OverflowError) as error:
            message = f"{self.name}: axes and lengths must be 64-bit integers, not {attributes}"
            raise type(error)(message) from None
        return execute(self, inputs.items, inputs.count, integers.items, integers.count)


def op_table():
    """Every op, by name."""
    names = [decode(c.FL_OpName(c.FL_OpAt(index))) for index in range(c.FL_OpCount())]
    return {name: Op(name) for name in names}


cdef Op ADD = Op("add"), SUBTRACT = Op("subtract"), MULTIPLY = Op("multiply"), DIVIDE = Op("divide")
cdef Op FLOOR_DIVIDE = Op("floor_divide"), REMAINDER = Op("remainder"), POW = Op("pow"), MATMUL = Op("matmul")
cdef Op AND = Op("bitwise_and"), OR = Op("bitwise_or"), XOR = Op("bitwise_xor"), NOT = Op("logical_not")
cdef Op LEFT_SHIFT = Op("bitwise_left_shift"), RIGHT_SHIFT = Op("bitwise_right_shift")
cdef Op INDEX = Op("index"), TAKE = Op("take"), RESHAPE = Op("reshape"), TRANSPOSE = Op("transpose")
cdef Op FULL = Op("full"), TAKE_POINTS = Op("take_points")
cdef Op NEGATIVE = Op("negative"), ABS = Op("abs"), CAST = Op("cast"), WHERE = Op("where")
cdef list COMPARISONS = [Op(name) for name in COMPARISON_NAMES]


cdef class Operand:
    """The operators that tensors and parallel tensors share."""

    # Makes NumPy's operators defer to these.
    __array_priority__ = 100

    def __add__(self, other):
        return operator(ADD, self, other, other)

    def __radd__(self, other):
        return operator(ADD, other, self, other)

    def __sub__(self, other):
        return operator(SUBTRACT, self, other, other)

    def __rsub__(self, other):
        return operator(SUBTRACT, other, self, other)

    def __mul__(self, other):
        return operator(MULTIPLY, self, other, other)

    def __rmul__(self, other):
        return operator(MULTIPLY, other, self, other)

    def __truediv__(self, other):
        return operator(DIVIDE, self, other, other)

    def __rtruediv__(self, other):
        return operator(DIVIDE, other, self, other)

    def __floordiv__(self, other):
        return operator(FLOOR_DIVIDE, self, other, other)

    def __rfloordiv__(self, other):
        return operator(FLOOR_DIVIDE, other, self, other)

    def __mod__(self, other):
        return operator(REMAINDER, self, other, other)

    def __rmod__(self, other):
        return operator(REMAINDER, other, self, other)

    def __matmul__(self, other):
        return operator(MATMUL, self, other, other)

    def __rmatmul__(self, other):
        return operator(MATMUL, other, self, other)

    def __pow__(self, other, modulus):
        return operator(POW, self, other, other) if modulus is None else NotImplemented

    def __rpow__(self, other, modulus):
        return operator(POW, other, self, other) if modulus is None else NotImplemented

    def __and__(self, other):
        return operator(AND, self, other, other)

    def __rand__(self, other):
        return operator(AND, other, self, other)

    def __or__(self, other):
        return operator(OR, self, other, other)

    def __ror__(self, other):
        return operator(OR, other, self, other)

    def __xor__(self, other):
        return operator(XOR, self, other, other)

    def __rxor__(self, other):
        return operator(XOR, other, self, other)

    def __lshift__(self, other):
        return operator(LEFT_SHIFT, self, other, other)

    def __rlshift__(self, other):
        return operator(LEFT_SHIFT, other, self, other)

    def __rshift__(self, other):
        return operator(RIGHT_SHIFT, self, other, other)

    def __rrshift__(self, other):
        return operator(RIGHT_SHIFT, other, self, other)

    def __invert__(self):
        return NOT._unary(self) if self.dtype == "bool" else binary(XOR, self, -1)

    def __richcmp__(self, other, int comparison):
        return operator(COMPARISONS[comparison], self, other, other)

    def __neg__(self):
        return NEGATIVE._unary(self)

    def __pos__(self):
        return self

    def __abs__(self):
        return ABS._unary(self)
