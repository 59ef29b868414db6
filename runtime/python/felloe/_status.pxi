# Errors and strings, in both directions across the C API.

# What a callback raised on this thread, while its status travels back through the library.
cdef object raised = _local()


@cython.final
cdef class Status:
    def __cinit__(self):
        self.handle = c.FL_NewStatus()
        if self.handle == NULL:
            raise MemoryError

    def __dealloc__(self):
        c.FL_DeleteStatus(self.handle)

    cdef int check(self) except -1:
        cdef c.FL_Code code = c.FL_GetCode(self.handle)
        if code == c.FL_OK:
            return 0
        message = decode(c.FL_Message(self.handle))
        cause, text, raise_as_it_is = raised.__dict__.pop("error", (None, "", False))
        if cause is not None and text in message and raise_as_it_is:
            raise cause
        from felloe.errors import error_for

        if cause is not None and text in message:
            raise error_for(code, message) from cause
        raise error_for(code, message)


# Making a status costs as much as a small op, so the last one is kept for the next call.
cdef Status spare_status = None


cdef Status borrow_status():
    global spare_status
    if not HAS_GIL:
        return Status()
    cdef Status status = spare_status
    spare_status = None
    return Status() if status is None else status


cdef int return_status(Status status) except -1:
    """Raises the status's error, if it has one."""
    global spare_status
    status.check()
    if HAS_GIL:
        spare_status = status
    return 0


cdef void report(c.FL_Status* status, error, bint raise_as_it_is) noexcept:
    """Sets a callback's status from an exception, which the call that failed will raise again or chain."""
    # Failure comes first, in case describing the exception fails too.
    c.FL_SetStatus(status, c.FL_UNKNOWN, "a Python callback failed")
    from felloe.errors import code_for

    message = f"{type(error).__name__}: {error}".replace("\0", " ").encode("utf-8", "replace")
    c.FL_SetStatus(status, code_for(error), message)
    raised.error = (error, decode(message), raise_as_it_is or not isinstance(error, Exception))


cdef bytes encode(text):
    if not isinstance(text, str):
        raise TypeError(f"expected a string, not {text!r}")
    if "\0" in text:
        raise ValueError(f"{text!r} holds a null character")
    return str.encode(text, "utf-8", "surrogateescape")


cdef str decode(const char* text):
    return text[:strlen(text)].decode("utf-8", "surrogateescape")


cdef list take_strings(c.FL_StringList* strings):
    try:
        return [decode(c.FL_StringListAt(strings, index)) for index in range(c.FL_StringListCount(strings))]
    finally:
        c.FL_DeleteStringList(strings)
