# Parallel devices and their tensors.

@cython.final
cdef class Components:
    cdef c.FL_ParallelTensor* handle
    cdef int count

    def __dealloc__(self):
        c.FL_DeleteParallelTensor(self.handle)

    def unpack(self):
        cdef Status status = Status()
        cdef Handles components = Handles(self.count)
        c.FL_ParallelUnpack(self.handle, components.items, self.count, status.handle)
        status.check()
        return components.to_list()


cdef c.FL_Tensor* call_task(void* state, int index, c.FL_Status* status) noexcept with gil:
    try:
        (<object>state)(index)
    except BaseException as error:
        report(status, error, True)
    return NULL


def is_cancelled():
    """Whether this thread runs a task of a parallel device that has been cancelled."""
    return bool(c.FL_IsCancelled())


@cython.final
cdef class Team:
    cdef c.FL_ParallelDevice* handle
    cdef readonly tuple names

    def __cinit__(self, devices):
        cdef Context context = current()
        cdef Status status = Status()
        cdef Strings given = Strings(devices)
        with nogil:
            self.handle = c.FL_NewParallelDevice(context.handle, given.items, given.count, status.handle)
        status.check()
        self.names = tuple(
            [decode(c.FL_ParallelDeviceName(self.handle, index)) for index in range(given.count)]
        )

    def __dealloc__(self):
        with nogil:
            c.FL_DeleteParallelDevice(self.handle)

    cdef Components adopt(self, c.FL_ParallelTensor* handle, Status status):
        status.check()
        if handle == NULL:
            return None
        cdef Components components = Components()
        components.handle, components.count = handle, len(self.names)
        return components

    def pack(self, tensors):
        cdef Status status = Status()
        cdef Handles components = handles_of(tensors)
        cdef c.FL_ParallelTensor* packed
        with nogil:
            packed = c.FL_ParallelPack(self.handle, components.items, components.count, status.handle)
        return self.adopt(packed, status)

    def all_reduce_sum(self, Components tensor not None):
        cdef Status status = Status()
        cdef c.FL_ParallelTensor* total
        with nogil:
            total = c.FL_ParallelAllReduceSum(self.handle, tensor.handle, status.handle)
        return self.adopt(total, status)

    def run_op(self, Op op not None, tuple inputs not None, attributes):
        cdef Status status = Status()
        cdef Integers addresses = Integers([<size_t>(<Components?>each).handle for each in inputs])
        cdef Integers integers = Integers(attributes)
        cdef c.FL_ParallelTensor* results = NULL
        with nogil:
            c.FL_ParallelStartOp(
                self.handle, op.handle, <const c.FL_ParallelTensor**>addresses.items, addresses.count,
                integers.items, integers.count, status.handle,
            )
            if c.FL_GetCode(status.handle) == c.FL_OK:
                results = c.FL_ParallelJoin(self.handle, status.handle)
        return self.adopt(results, status)

    def run_task(self, task):
        cdef Status status = Status()
        with nogil:
            c.FL_ParallelStart(self.handle, call_task, <void*>task, status.handle)
            if c.FL_GetCode(status.handle) == c.FL_OK:
                c.FL_ParallelJoin(self.handle, status.handle)
        status.check()
