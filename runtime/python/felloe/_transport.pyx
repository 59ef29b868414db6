"""Lets a Python class be the runtime's transport. _client.py has the class."""

from cpython.buffer cimport PyBUF_READ, PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t, uint64_t

from felloe cimport _capi as c
from felloe._core cimport Status, decode, report

import atexit

# Tensors can outlive the interpreter's modules, and must then leave Python alone.
cdef bint is_exiting = False


cdef void* connect(
    void* state, const char* address, const char* const* settings, int count, c.FL_Status* status
) noexcept with gil:
    try:
        options = {decode(settings[2 * index]): decode(settings[2 * index + 1]) for index in range(count)}
        connection = (<object>state)(decode(address), **options)
        Py_INCREF(connection)
        return <void*>connection
    except BaseException as error:
        report(status, error, True)
        return NULL


cdef void disconnect(void* connection) noexcept nogil:
    if not is_exiting:
        with gil:
            (<object>connection).close()
            Py_DECREF(<object>connection)


cdef const char* device(void* connection, int index, int64_t* memory_bytes) noexcept with gil:
    devices = (<object>connection).devices
    if index >= len(devices):
        return NULL
    name, memory_bytes[0] = devices[index]
    return <bytes?>name


cdef void upload(
    void* connection, uint64_t tensor, int device, c.FL_DType dtype, const int64_t* shape, int rank,
    const void* data, int64_t size, c.FL_Status* status
) noexcept with gil:
    try:
        with PyMemoryView_FromMemory(<char*>data if size else <char*>"", size, PyBUF_READ) as elements:
            lengths = [shape[axis] for axis in range(rank)]
            (<object>connection).upload(tensor, device, dtype, lengths, elements)
    except BaseException as error:
        report(status, error, True)


cdef void execute(
    void* connection, uint64_t tensor, int device, const char* op, const uint64_t* inputs, int input_count,
    const int64_t* attributes, int attribute_count, c.FL_Status* status
) noexcept with gil:
    try:
        (<object>connection).execute(
            tensor, device, decode(op), [inputs[index] for index in range(input_count)],
            [attributes[index] for index in range(attribute_count)],
        )
    except BaseException as error:
        report(status, error, True)


cdef void download(
    void* connection, uint64_t tensor, void* data, int64_t size, c.FL_Status* status
) noexcept with gil:
    try:
        with PyMemoryView_FromMemory(<char*>data if size else <char*>"", size, PyBUF_WRITE) as elements:
            (<object>connection).download(tensor, elements)
    except BaseException as error:
        report(status, error, True)


cdef void release(void* connection, uint64_t tensor) noexcept nogil:
    if not is_exiting:
        with gil:
            (<object>connection).release(tensor)


def note_exit():
    global is_exiting
    is_exiting = True


def register(connection_type):
    cdef Status status = Status()
    cdef c.FL_Transport table
    table.abi_version, table.size = c.FL_TRANSPORT_ABI_VERSION, sizeof(table)
    table.state = <void*>connection_type
    table.connect, table.disconnect, table.device = connect, disconnect, device
    table.upload, table.execute, table.download, table.release = upload, execute, download, release
    c.FL_RegisterTransport(&table, status.handle)
    status.check()
    Py_INCREF(connection_type)
    atexit.register(note_exit)
