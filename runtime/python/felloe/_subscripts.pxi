# Turns `x[key]` into an index op, followed by a take if the key holds one array. Other keys with arrays are
# left to _indexing.py.

cdef extern from "Python.h":
    int PySlice_Unpack(object, Py_ssize_t* start, Py_ssize_t* stop, Py_ssize_t* step) except -1


cdef inline bint is_index_array(item) except -1:
    return type(item) is not int and (isinstance(item, (Tensor, list)) or getattr(item, "ndim", 0) > 0)


cdef int64_t position_of(item) except? -1:
    if type(item) is bool or not PyIndex_Check(item):
        raise TypeError(f"index: {item!r} is not an integer, a slice, None, '...' or an integer array")
    return PyNumber_AsSsize_t(item, IndexError)


cdef bint are_integer_tensors(tuple items) except -1:
    for item in items:
        if type(item) is not Tensor or c.FL_TensorDType((<Tensor>item).handle) == c.FL_BOOL:
            return False
    return True


cdef Tensor take_points(Tensor x, tuple indices):
    cdef c.FL_Tensor* inputs[1 + c.FL_MAX_RANK]
    inputs[0] = x.handle
    for index in range(len(indices)):
        inputs[1 + index] = (<Tensor>indices[index]).handle
    return execute(TAKE_POINTS, inputs, 1 + len(indices), NULL, 0)


cpdef object as_indices(indices, device):
    """Makes a tensor of an index array. An empty list counts as integers."""
    if isinstance(indices, Operand):
        return indices
    cdef Tensor result = tensor(indices, None, device)
    if c.FL_TensorElementCount(result.handle) == 0 and c.FL_TensorDType(result.handle) != c.FL_BOOL:
        return result.astype("int64")
    return result


cdef Tensor index_with(Tensor x, const int64_t* attributes, int count, dict lengths):
    """Runs the index op. `lengths` is None, or has the symbolic attributes by position."""
    if lengths is None:
        return execute_quick(INDEX, x.handle, attributes, count)
    merged = []
    for position in range(count):
        merged.append(lengths.get(position, attributes[position]))
    return INDEX.apply((x,), merged)


cdef object subscript(Tensor x, key):
    cdef tuple items = tuple(key) if isinstance(key, tuple) else (key,)
    cdef int rank = c.FL_TensorRank(x.handle)
    cdef Py_ssize_t used = 0, ellipses = 0, start, stop, step
    for item in items:
        ellipses += item is Ellipsis
        used += item is not Ellipsis and item is not None
    if ellipses > 1:
        raise IndexError("index: there may be only one '...'")
    if used > rank:
        # That is an error, unless some of the items are 0-d masks.
        return package_module("_indexing").advanced_subscript(x, items)
    if len(items) - used - ellipses > c.FL_MAX_RANK:
        raise IndexError(f"index: a tensor may have at most {c.FL_MAX_RANK} axes")

    if used > 1 and are_integer_tensors(items):
        return take_points(x, items)

    cdef int64_t[6 * c.FL_MAX_RANK] attributes
    cdef int count = 0, kept = 0, array_axis = 0, arrays = 0, runs = 0
    cdef bint picks = False, picked
    cdef dict lengths = None
    array = None
    for item in items:
        picked, picks = picks, False
        start, stop, step = 0, PY_SSIZE_T_MAX, 1
        if item is None:
            stop, step = 1, 0
        elif type(item) is slice:
            first, last = (<slice>item).start, (<slice>item).stop
            if type(first) is Length or type(last) is Length:
                lengths = lengths or {}
                if type(first) is Length:
                    lengths[count], first = first, 0
                if type(last) is Length:
                    lengths[count + 1], last = last, 0
                item = slice(first, last, item.step)
            PySlice_Unpack(item, &start, &stop, &step)
        elif item is not Ellipsis:
            picks = True
            runs += not picked
            if is_index_array(item):
                array, array_axis, arrays = item, kept, arrays + 1
            elif type(item) is Length:
                lengths = lengths or {}
                lengths[count], stop, step = item, 0, 0
            else:
                start, stop, step = position_of(item), 0, 0
        for _ in range(rank - used if item is Ellipsis else 1):
            attributes[count], attributes[count + 1], attributes[count + 2] = start, stop, step
            count += 3
            kept += step != 0 or item is None
    if arrays == 0:
        return index_with(x, attributes, count, lengths)
    if type(array) is not Tensor:
        array = as_indices(array, x.device)
    # NumPy moves the array's axes to the front if slices stand between it and integers.
    if arrays > 1 or (runs > 1 and array_axis > 0) or c.FL_TensorDType((<Tensor?>array).handle) == c.FL_BOOL:
        return package_module("_indexing").advanced_subscript(x, items)
    if len(items) > 1:
        x = index_with(x, attributes, count, lengths)
    return TAKE.apply((x, array), (array_axis,))


def take_along(x, indices, axis):
    if type(indices) is not Tensor:
        indices = as_indices(indices, x.device if type(x) is Tensor else None)
    return TAKE.apply((x, indices), (axis,))
