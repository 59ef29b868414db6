# Turns `x[key]` into an index op, followed by a take if the key holds an array.

cdef extern from "Python.h":
    int PySlice_Unpack(object, Py_ssize_t* start, Py_ssize_t* stop, Py_ssize_t* step) except -1


cdef inline bint is_index_array(item) except -1:
    return type(item) is not int and (isinstance(item, (Tensor, list)) or getattr(item, "ndim", 0) > 0)


cdef int64_t position_of(item) except? -1:
    if type(item) is bool or not PyIndex_Check(item):
        raise TypeError(f"index: {item!r} is not an integer, a slice, None, '...' or an integer array")
    return PyNumber_AsSsize_t(item, IndexError)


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
        raise IndexError(f"index: {used} indices are too many for shape {x.shape}")
    if len(items) - used - ellipses > c.FL_MAX_RANK:
        raise IndexError(f"index: a tensor may have at most {c.FL_MAX_RANK} axes")

    cdef int64_t[6 * c.FL_MAX_RANK] attributes
    cdef int count = 0, kept = 0, array_axis = 0, arrays = 0, runs = 0
    cdef bint picks = False, picked
    array = None
    for item in items:
        picked, picks = picks, False
        start, stop, step = 0, PY_SSIZE_T_MAX, 1
        if item is None:
            stop, step = 1, 0
        elif type(item) is slice:
            PySlice_Unpack(item, &start, &stop, &step)
        elif item is not Ellipsis:
            picks = True
            runs += not picked
            if is_index_array(item):
                array, array_axis, arrays = item, kept, arrays + 1
            else:
                start, stop, step = position_of(item), 0, 0
        for _ in range(rank - used if item is Ellipsis else 1):
            attributes[count], attributes[count + 1], attributes[count + 2] = start, stop, step
            count += 3
            kept += step != 0 or item is None
    if arrays == 0:
        return execute_quick(INDEX, x.handle, attributes, count)
    if arrays > 1 and used == len(items) and not any([type(item) is slice for item in items]):
        return package_module("_manipulation").take_pointwise(x, items)
    # NumPy moves the arrays' axes to the front if slices stand between them, or between them and integers.
    if arrays > 1 or (runs > 1 and array_axis > 0):
        raise IndexError(
            "index: beside slices, one array index is supported, with any integers next to it; "
            "use take for more"
        )
    if len(items) > 1:
        x = execute_quick(INDEX, x.handle, attributes, count)
    return take_along(x, array, array_axis)


cpdef object take_along(x, indices, axis):
    if not isinstance(indices, Operand):
        indices = tensor(indices, None, x.device if type(x) is Tensor else None)
        if indices.size == 0:
            indices = indices.astype("int64")
    return TAKE.apply((x, indices), (axis,))
