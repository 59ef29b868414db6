# What happens at every call of a traced function: finding the trace for its arguments, and running it.
# Making a trace is left to Python, in _tracing.py.


ctypedef int64_t[2 + c.FL_MAX_RANK] Signature
cdef int MAX_VARIANTS = 16


cdef Py_ssize_t read_signature(Tensor x, int64_t* words) noexcept:
    """Writes the dtype, the device and the shape, and returns how many bytes they take."""
    cdef int rank = c.FL_TensorRank(x.handle)
    words[0], words[1] = c.FL_TensorDType(x.handle), <int64_t>c.FL_TensorDevice(x.handle)
    memcpy(&words[2], c.FL_TensorShape(x.handle), rank * sizeof(int64_t))
    return (2 + rank) * sizeof(int64_t)


cdef object key_of(leaf):
    cdef Signature signature
    if type(leaf) is Tensor:
        return PyBytes_FromStringAndSize(<char*>signature, read_signature(leaf, signature))
    if type(leaf).__hash__ is None:
        raise TypeError(
            f"an argument of a traced function must be a tensor or hashable, not {type(leaf).__name__}"
        )
    # 1, 1.0 and True are equal, and so are 0.0 and -0.0, but each traces differently.
    return weak_reference(leaf) or (type(leaf), leaf.hex() if isinstance(leaf, float) else leaf)


cpdef object weak_reference(leaf, on_death=None):
    """A reference to an argument that can never be passed again once it has died, or else None."""
    if type(leaf) is MethodType:
        return WeakMethod(leaf, on_death) if weak_reference(leaf.__self__) else None
    return ref(leaf, on_death) if has_identity(leaf) and type(leaf).__weakrefoffset__ else None


cpdef object flatten_arguments(tuple args, dict kwargs, list leaves):
    """Adds the arguments' leaves to `leaves`, with arrays made tensors, and returns their structure."""
    cdef Py_ssize_t index
    positional = take_each_apart(args, leaves, True, 0)
    named = take_apart(dict(sorted(kwargs.items())), leaves, True, 0) if kwargs else None
    for index in range(len(leaves)):
        leaf = leaves[index]
        if type(leaf) not in (Tensor, Length) and not isinstance(leaf, type) and hasattr(leaf, "__array__"):
            leaves[index] = as_tensor(leaf)
    return positional, named


def unflatten_arguments(structure, leaves):
    positional, named = structure
    leaves = iter(leaves)
    args = [put_together(child, leaves) for child in positional]
    return args, {} if named is None else put_together(named, leaves)


@cython.final
cdef class Trace:
    """A program, and how to make a call's result of its outputs.

    `results` has a `(source, value)` for each leaf of the result: an "output" of the program or an "argument"
    by its number, or a "constant". `guards` checks the outside state that the trace read, and is None if the
    trace is good for one call only. `watched` is None unless a tape watched something, and then lists the
    tensors from outside that it did.
    """

    cdef readonly Program program
    cdef readonly object structure
    cdef readonly list results
    cdef list watched
    cdef tuple guards
    cdef bint is_one_output
    # Traces for calls in which arguments are one tensor, by `identities`.
    cdef dict variants
    # Weak references to the arguments, whose death removes the trace.
    cdef public list lifelines

    def __cinit__(
        self, Program program not None, structure, list results not None, tuple guards, list watched
    ):
        self.program, self.structure, self.results = program, structure, results
        self.guards, self.watched, self.variants = guards, watched, {}
        self.is_one_output = structure is None and results[0][0] == "output"

    cdef bint is_current(self, function, leaves) except -1:
        return self.guards is not None and first_failure(self.guards, function, leaves) < 0

    cdef tuple identities(self, Handles inputs):
        """Pairs the number of each input that is not a tensor of its own with what else it is.

        That is the number of an earlier input, or minus the address of a tensor that the trace holds.
        """
        cdef list pairs = []
        cdef int index, first
        cdef c.FL_Tensor* handle
        cdef bint is_held
        for index in range(inputs.count):
            handle = inputs.items[index]
            is_held = c.FL_FunctionCaptures(self.program.handle, handle)
            for each in self.watched:
                is_held |= (<Tensor?>each).handle == handle
            first = 0
            while inputs.items[first] != handle:
                first += 1
            if is_held or first < index:
                pairs.append((index, -<int64_t>handle if is_held else first))
        return tuple(pairs)

    cdef object run(self, tuple inputs, leaves):
        cdef list outputs = self.program.run(inputs)
        if self.is_one_output:
            return outputs[0]
        cdef list results = []
        for source, value in self.results:
            if source == "output":
                value = outputs[value]
            elif source == "argument":
                value = leaves[value]
            results.append(value)
        return put_together(self.structure, iter(results))


cdef class Dispatcher:
    """The base of `Function`, which provides `_inline`, `_trace` and `_add_trace`."""

    cdef readonly dict _traces
    cdef public object _python_function
    # The last trace whose arguments were plain tensors by position, and its key. Most calls repeat it.
    cdef Trace recent
    cdef tuple recent_key

    def __cinit__(self):
        self._traces = {}

    def __call__(self, *args, **kwargs):
        if not kwargs and self.is_like_recent(args) and c.FL_CurrentGraph() == NULL:
            # Another thread may replace it during the run.
            recent = self.recent
            if recent.is_current(self._python_function, args):
                return recent.run(args, args)
        cdef list leaves = []
        structure = flatten_arguments(args, kwargs, leaves)
        if c.FL_CurrentGraph() != NULL:
            return self._inline(leaves, structure)
        cdef Trace trace = self.find(leaves, structure)
        cdef tuple inputs = tuple([leaf for leaf in leaves if type(leaf) is Tensor])
        # Only a tape can tell one tensor from an equal one.
        if trace.watched is not None:
            identities = trace.identities(handles_of(inputs))
            if identities:
                trace = self.variant(trace, identities, leaves, structure)
        elif HAS_GIL and not kwargs and all([type(each) is Tensor for each in args]):
            self.recent, self.recent_key = trace, tuple([key_of(each) for each in args])
        return trace.run(inputs, leaves)

    cdef Trace variant(self, Trace trace, tuple identities, list leaves, structure):
        cdef Trace found = trace.variants.get(identities)
        if found is None or not found.is_current(self._python_function, leaves):
            found = self._trace(leaves, structure, dict(identities))
            if len(trace.variants) >= MAX_VARIANTS:
                trace.variants.clear()
            trace.variants[identities] = found
        return found

    cdef bint is_like_recent(self, tuple args) except -1:
        cdef Signature signature
        cdef Py_ssize_t index, size
        if self.recent is None or len(args) != len(self.recent_key):
            return False
        for index in range(len(args)):
            if type(args[index]) is not Tensor:
                return False
            size = read_signature(<Tensor>args[index], signature)
            key = <bytes>self.recent_key[index]
            if size != len(key) or memcmp(signature, <char*>key, size) != 0:
                return False
        return True

    def _trace_for(self, list leaves not None, structure):
        return self.find(leaves, structure)

    cdef Trace find(self, list leaves, structure):
        cdef list parts = [key_of(leaf) for leaf in leaves]
        parts.append(structure)
        key = tuple(parts)
        cdef Trace trace = self._traces.get(key)
        if trace is None or not trace.is_current(self._python_function, leaves):
            trace = self._add_trace(key, trace, leaves, structure)
        return trace
