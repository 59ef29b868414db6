from libc.stdint cimport int64_t

from felloe cimport _capi as c


cdef extern from *:
    """
    #ifdef Py_GIL_DISABLED
    #define FL_HAS_GIL 0
    #else
    #define FL_HAS_GIL 1
    #endif
    """
    # A few short cuts keep state that only the GIL guards, and are not taken without it.
    const bint HAS_GIL "FL_HAS_GIL"


cdef class Status:
    cdef c.FL_Status* handle
    cdef int check(self) except -1


cdef class Context:
    cdef c.FL_Context* handle
    cdef object __weakref__


cdef class Op:
    cdef const c.FL_Op* handle
    cdef bint takes_any_integer
    cpdef object _with_lengths(self, x, lengths)


cdef class Operand:
    pass


cdef class Tensor(Operand):
    cdef c.FL_Tensor* handle
    cdef object __weakref__


cdef class Handles:
    cdef c.FL_Tensor** items
    cdef int count
    cdef list to_list(self)


cdef class Integers:
    cdef int64_t* items
    cdef int count


cdef class Length:
    cdef c.FL_Length* handle


cdef class Lengths:
    cdef list owners
    cdef const c.FL_Length** items
    cdef int count


cdef object adopt_length(c.FL_Length* handle, Status status)
cdef Status borrow_status()
cdef int return_status(Status status) except -1
cdef Context current()
cdef Tensor adopt(c.FL_Tensor* handle)
cdef Handles handles_of(tensors)
cdef bytes encode(text)
cdef str decode(const char* text)
cdef list take_strings(c.FL_StringList* strings)
cdef void report(c.FL_Status* status, error, bint raise_as_it_is) noexcept
