# The Python side of DLPack: capsules, and the unversioned form that older libraries speak.

cdef extern from "dlpack/dlpack.h" nogil:
    ctypedef struct DLTensor:
        pass

    ctypedef struct DLPackVersion:
        uint32_t major

    ctypedef struct Legacy "DLManagedTensor":
        DLTensor dl_tensor
        void* manager_ctx
        void (*deleter)(Legacy*) noexcept nogil

    ctypedef struct Versioned "DLManagedTensorVersioned":
        DLPackVersion version
        void* manager_ctx
        void (*deleter)(Versioned*) noexcept nogil
        uint64_t flags
        DLTensor dl_tensor

    enum:
        DLPACK_FLAG_BITMASK_IS_COPIED


cdef void delete_legacy_wrapper(Legacy* wrapper) noexcept nogil:
    cdef Versioned* inner = <Versioned*>wrapper.manager_ctx
    inner.deleter(inner)
    free(wrapper)


cdef void delete_versioned_wrapper(Versioned* wrapper) noexcept nogil:
    cdef Legacy* inner = <Legacy*>wrapper.manager_ctx
    if inner.deleter != NULL:
        inner.deleter(inner)
    free(wrapper)


cdef void delete_unused_capsule(capsule) noexcept:
    # A consumer renames the capsule that it takes over.
    cdef Versioned* versioned
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        versioned = <Versioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        versioned.deleter(versioned)
    elif PyCapsule_IsValid(capsule, "dltensor"):
        delete_legacy_wrapper(<Legacy*>PyCapsule_GetPointer(capsule, "dltensor"))


cdef object to_capsule(Tensor source, bint versioned, bint copied):
    cdef Status status = Status()
    cdef Versioned* managed
    with nogil:
        managed = <Versioned*>c.FL_TensorToDLPack(source.handle, status.handle)
    status.check()
    if copied:
        # The copy is the consumer's own, so it is not read-only.
        managed.flags = DLPACK_FLAG_BITMASK_IS_COPIED
    if versioned:
        return PyCapsule_New(managed, "dltensor_versioned", delete_unused_capsule)
    cdef Legacy* wrapper = <Legacy*>calloc(1, sizeof(Legacy))
    if wrapper == NULL:
        managed.deleter(managed)
        raise MemoryError
    wrapper.dl_tensor = managed.dl_tensor
    wrapper.manager_ctx, wrapper.deleter = managed, delete_legacy_wrapper
    return PyCapsule_New(wrapper, "dltensor", delete_unused_capsule)


cdef Versioned* take_capsule(capsule) except NULL:
    cdef Versioned* managed
    cdef Legacy* legacy
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
        return <Versioned*>PyCapsule_GetPointer(capsule, "used_dltensor_versioned")
    if not PyCapsule_IsValid(capsule, "dltensor"):
        raise TypeError(f"from_dlpack: __dlpack__ returned {capsule!r}, not an unused DLPack capsule")
    managed = <Versioned*>calloc(1, sizeof(Versioned))
    if managed == NULL:
        raise MemoryError
    legacy = <Legacy*>PyCapsule_GetPointer(capsule, "dltensor")
    PyCapsule_SetName(capsule, "used_dltensor")
    managed.version.major = 1
    managed.dl_tensor = legacy.dl_tensor
    managed.manager_ctx, managed.deleter = legacy, delete_versioned_wrapper
    return managed


cdef Tensor copy_of(Tensor source):
    return CAST.apply((source,), (c.FL_TensorDType(source.handle),))


# How the array API standard names the legacy default stream, by DLDeviceType: CUDA, then ROCm.
cdef dict DEFAULT_STREAMS = {2: 1, 10: 0}


cdef Tensor share(x):
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"from_dlpack: {type(x).__name__} has no __dlpack__ method")
    # The producer makes the stream that it is given wait for its own, and felloe's waits for the default one.
    kind = int(x.__dlpack_device__()[0]) if hasattr(x, "__dlpack_device__") else None
    options = {"stream": DEFAULT_STREAMS[kind]} if kind in DEFAULT_STREAMS else {}
    try:
        capsule = x.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        capsule = x.__dlpack__(**options)
    cdef Status status = Status()
    cdef c.FL_Tensor* handle = c.FL_TensorFromDLPack(
        <c.DLManagedTensorVersioned*>take_capsule(capsule), status.handle
    )
    status.check()
    return adopt(handle)


def from_dlpack(x, /, *, device=None, copy=None):
    """A tensor that shares the memory of another library's array, unless `copy` or `device` needs a copy."""
    shared = x if type(x) is Tensor else share(x)
    result = shared if device is None else shared.to(device)
    if copy is False and result.__dlpack_device__() != shared.__dlpack_device__():
        raise BufferError(f"from_dlpack: moving to {device} needs a copy")
    if copy:
        result = copy_of(result)
        # The source may be written as soon as this returns.
        if not c.FL_TensorIsSymbolic((<Tensor>result).handle):
            result.wait()
    return result
