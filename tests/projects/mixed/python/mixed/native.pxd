cdef extern from "marks.h":
    int c_mark()
    int cxx_mark()
    int device_mark()

cdef enum:
    CYTHON_MARK = 0
