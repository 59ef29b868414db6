# Contexts, and what is true of the whole process.

cdef extern from *:
    """
    #include <sys/syscall.h>
    #include <unistd.h>
    static int on_main_thread(void) { return syscall(SYS_gettid) == getpid(); }
    """
    bint on_main_thread() nogil


cdef int check_signals(void* state) noexcept nogil:
    # Python handles signals on its main thread only, so the others need not queue for the GIL.
    if not on_main_thread():
        return 0
    with gil:
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            raised.error = (error, "interrupted", True)
            return 1
    return 0


# Each thread's stack of entered contexts; the count spares the usual case a look at it.
# Without the GIL it stays at 1, so every op looks, and none shares `quick_status`.
cdef object entered = _local()
cdef Py_ssize_t entered_count = 0 if HAS_GIL else 1


cdef class Context:
    """Where ops run. Inside ``with context:`` the thread uses it in place of the default one.

    `target` lists workers whose devices it adds. The last three arguments are for reaching those.
    """

    def __cinit__(
        self, target="", *, int cpu_devices=1, bint asynchronous=False, token=None, tls_roots=None,
        timeout=None
    ):
        cdef Status status = Status()
        cdef c.FL_SessionOptions* options = c.FL_NewSessionOptions()
        if options == NULL:
            raise MemoryError
        try:
            c.FL_SetTarget(options, encode(target), status.handle)
            status.check()
            if ":" in target:
                settings = package_module("_client").prepare(token, tls_roots, timeout)
                for name, value in settings.items():
                    c.FL_SetTransportOption(options, encode(name), encode(value), status.handle)
                    status.check()
            c.FL_SetCpuDeviceCount(options, cpu_devices, status.handle)
            status.check()
            c.FL_SetAsynchronous(options, asynchronous)
            c.FL_SetInterruptCheck(options, check_signals, NULL)
            self.handle = c.FL_NewContext(options, status.handle)
            status.check()
        finally:
            c.FL_DeleteSessionOptions(options)

    def __dealloc__(self):
        with nogil:
            c.FL_DeleteContext(self.handle)

    def __enter__(self):
        global entered_count
        entered.__dict__.setdefault("stack", []).append(self)
        if HAS_GIL:
            entered_count += 1
        return self

    def __exit__(self, *exception):
        global entered_count
        entered.stack.pop()
        if HAS_GIL:
            entered_count -= 1

    def log_ops(self, bint enabled=True):
        """Starts or stops logging the name of each op that runs."""
        c.FL_ContextLogOps(self.handle, enabled)

    def take_op_log(self):
        """Returns the names logged so far, oldest first, and empties the log."""
        cdef Status status = Status()
        cdef c.FL_StringList* names = c.FL_ContextTakeOpLog(self.handle, status.handle)
        status.check()
        return take_strings(names)


cdef Context default_context = Context()


cdef Context current():
    if entered_count == 0:
        return default_context
    stack = getattr(entered, "stack", None)
    return stack[-1] if stack else default_context


def current_context():
    """The context that this thread has entered, or else the default one."""
    return current()


def list_devices():
    cdef Context context = current()
    cdef Status status = Status()
    cdef c.FL_DeviceList* devices
    with nogil:
        devices = c.FL_ContextListDevices(context.handle, status.handle)
    status.check()
    try:
        found = [
            (
                decode(c.FL_DeviceListName(devices, index, status.handle)),
                decode(c.FL_DeviceListType(devices, index, status.handle)),
                c.FL_DeviceListMemoryBytes(devices, index, status.handle),
            )
            for index in range(c.FL_DeviceListCount(devices))
        ]
        return found, decode(c.FL_DeviceListNoGpuReason(devices))
    finally:
        c.FL_DeleteDeviceList(devices)


def version():
    return decode(c.FL_Version())


def build_text():
    return f"{decode(c.FL_BuildInfo())}cpu_instruction_set={decode(c.FL_CpuInstructionSet())}"


def thread_count():
    """The threads that one CPU op may use."""
    return c.FL_ThreadCount()


def set_thread_count(int count):
    """Sets the threads that one CPU op may use, for the whole process. 0 restores the default."""
    c.FL_SetThreadCount(count)


def live_tensor_count():
    """The tensors alive in the process, including those that tapes and graphs hold."""
    return c.FL_LiveTensorCount()
