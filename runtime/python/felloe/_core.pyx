"""Status, contexts, tensors and ops."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_WRITABLE, PyBuffer_Release, PyObject_CheckBuffer, PyObject_GetBuffer
)
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.number cimport PyIndex_Check, PyNumber_AsSsize_t, PyNumber_Index
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New, PyCapsule_SetName
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdint cimport INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport strlen

from felloe cimport _capi as c

from _thread import _local
from math import prod
from sys import _getframe, modules

from felloe._dtypes import DTYPES, NAMES, dtype_number

include "_status.pxi"
include "_context.pxi"
include "_lengths.pxi"
include "_convert.pxi"
include "_dispatch.pxi"
include "_dlpack.pxi"
include "_subscripts.pxi"
include "_tensor.pxi"
