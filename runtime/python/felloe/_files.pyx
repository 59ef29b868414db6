"""Files, filesystems written in Python, and block caches."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from felloe cimport _capi as c
from felloe._core cimport Context, Status, Tensor, adopt, current, decode, encode, report, take_strings


@cython.final
cdef class Reader:
    """Closes its file when the last reference goes, so a read on another thread is never cut short."""

    cdef c.FL_File* handle

    def __cinit__(self, uri):
        cdef Status status = Status()
        cdef bytes name = encode(uri)
        cdef const char* text = name
        with nogil:
            self.handle = c.FL_OpenFile(text, status.handle)
        status.check()

    def __dealloc__(self):
        c.FL_CloseFile(self.handle)

    def read(self, int64_t offset, int64_t count):
        cdef Status status = Status()
        cdef bytes content = PyBytes_FromStringAndSize(NULL, max(count, 0))
        cdef char* buffer = PyBytes_AS_STRING(content)
        with nogil:
            count = c.FL_FileRead(self.handle, offset, count, buffer, status.handle)
        if count < 0:
            status.check()
        return content[:count]


def stat(uri):
    cdef Status status = Status()
    cdef bytes name = encode(uri)
    cdef const char* text = name
    cdef c.FL_FileInfo info
    with nogil:
        c.FL_StatFile(text, &info, status.handle)
    status.check()
    return info.size, info.signature


def write(uri, bytes content not None):
    cdef Status status = Status()
    cdef bytes name = encode(uri)
    cdef const char* text = name
    cdef const char* data = content
    cdef int64_t count = len(content)
    with nogil:
        c.FL_WriteFile(text, data, count, status.handle)
    status.check()


def load_npy(uri, device):
    cdef Context context = current()
    cdef Status status = Status()
    cdef bytes name = encode(uri), device_name = encode(device)
    cdef const char* text = name
    cdef const char* place = device_name
    cdef c.FL_Tensor* handle
    with nogil:
        handle = c.FL_LoadNpy(context.handle, text, place, status.handle)
    status.check()
    return adopt(handle)


def save_npy(uri, Tensor tensor not None):
    cdef Status status = Status()
    cdef bytes name = encode(uri)
    cdef const char* text = name
    with nogil:
        c.FL_SaveNpy(tensor.handle, text, status.handle)
    status.check()


cdef void release_object(void* state) noexcept with gil:
    Py_DECREF(<object>state)


cdef void call_stat(void* state, const char* uri, c.FL_FileInfo* info, c.FL_Status* status) noexcept with gil:
    try:
        info.size, info.signature = (<object>state).stat(decode(uri))
    except BaseException as error:
        report(status, error, False)


cdef void* call_open(void* state, const char* uri, c.FL_Status* status) noexcept with gil:
    try:
        read = (<object>state).open(decode(uri))
    except BaseException as error:
        report(status, error, False)
        return NULL
    Py_INCREF(read)
    return <void*>read


cdef int64_t call_read(
    void* file, int64_t offset, int64_t count, void* buffer, c.FL_Status* status
) noexcept with gil:
    cdef bytes content
    try:
        content = bytes(memoryview((<object>file)(offset, count)))
        if len(content) > count:
            raise ValueError(f"the filesystem answered a read of {count} bytes with {len(content)}")
    except BaseException as error:
        report(status, error, False)
        return -1
    memcpy(buffer, PyBytes_AS_STRING(content), len(content))
    if len(content) < count:
        c.FL_SetStatus(status, c.FL_OUT_OF_RANGE, "the file ended")
    return len(content)


cdef void call_write(
    void* state, const char* uri, const void* data, int64_t count, c.FL_Status* status
) noexcept with gil:
    try:
        (<object>state).write(decode(uri), PyBytes_FromStringAndSize(<const char*>data, count))
    except BaseException as error:
        report(status, error, False)


def register(scheme, filesystem):
    """`filesystem` has stat(uri), write(uri, content), and open(uri), which returns a read(offset, count)."""
    cdef Status status = Status()
    cdef bytes name = encode(scheme)
    cdef c.FL_Filesystem table
    table.abi_version, table.size = c.FL_FILESYSTEM_ABI_VERSION, sizeof(table)
    table.scheme, table.state = name, <void*>filesystem
    table.stat, table.open, table.read, table.write = call_stat, call_open, call_read, call_write
    table.close = table.cleanup = release_object
    c.FL_RegisterFilesystem(&table, status.handle)
    status.check()
    Py_INCREF(filesystem)


def unregister(scheme):
    cdef Status status = Status()
    c.FL_UnregisterFilesystem(encode(scheme), status.handle)
    status.check()


def load_plugin(path):
    cdef Status status = Status()
    c.FL_LoadFilesystemPlugin(encode(path), status.handle)
    status.check()


def schemes():
    cdef Status status = Status()
    cdef c.FL_StringList* names = c.FL_FilesystemSchemes(status.handle)
    status.check()
    return take_strings(names)


cdef double call_clock(void* state) noexcept with gil:
    return (<object>state)()


@cython.final
@cython.no_gc_clear
cdef class Cache:
    cdef c.FL_BlockCache* handle
    cdef object clock

    def __cinit__(self, scheme, int64_t block_size, int64_t max_bytes, double max_staleness, clock):
        cdef Status status = Status()
        self.clock = clock
        self.handle = c.FL_NewBlockCache(
            encode(scheme), block_size, max_bytes, max_staleness, NULL if clock is None else &call_clock,
            <void*>clock, status.handle,
        )
        status.check()

    def __dealloc__(self):
        # The pruning thread may be waiting for the GIL, to read the clock.
        with nogil:
            c.FL_DeleteBlockCache(self.handle)

    def stats(self):
        cdef c.FL_BlockCacheStats stats
        c.FL_BlockCacheGetStats(self.handle, &stats)
        return stats.bytes, stats.blocks, stats.hits, stats.fetches
