from . cimport native


def marks():
    return [native.c_mark(), native.cxx_mark(), native.device_mark(), native.CYTHON_MARK]
