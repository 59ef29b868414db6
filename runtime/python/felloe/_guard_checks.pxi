# Checks that the outside state that a trace read is unchanged. _guards.py makes the guards.

cpdef enum Fetch:
    CONSTANT  # The key itself.
    ITEM  # `source[key]`, or MISSING.
    ATTRIBUTE  # `getattr(source, key)`, or MISSING.
    CALL  # `key(source)`.


cpdef enum Check:
    NOTHING
    SAME  # It is the expected object.
    WEAKLY_SAME  # It is the object behind the expected weak reference.
    EQUAL  # It has the type and the value of the expected one.
    TYPE  # It has the expected type.
    SIZE  # It has the expected length.
    SAME_AS_SLOT  # It is the value in the expected slot.
    LACKS  # It is a mapping with none of the expected keys.


MISSING = object()


@cython.final
cdef class Guard:
    """Fetches a value from the one in slot `source`, checks it, and leaves it in the next slot."""

    cdef Py_ssize_t source
    cdef Fetch fetch
    cdef Check check
    cdef object key, expected

    def __cinit__(self, Py_ssize_t source, Fetch fetch, key, Check check, expected):
        self.source, self.fetch, self.key, self.check, self.expected = source, fetch, key, check, expected

    cdef object value_in(self, list slots):
        if self.fetch == CONSTANT:
            return self.key
        holder = slots[self.source]
        if self.fetch == ATTRIBUTE:
            return getattr(holder, self.key, MISSING)
        if self.fetch == CALL:
            return holder if self.key is None else self.key(holder)
        if type(holder) is dict:
            return (<dict>holder).get(self.key, MISSING)
        return holder[self.key]

    cdef bint accepts(self, value, list slots) except -1:
        if self.check == SAME:
            return value is self.expected
        if self.check == WEAKLY_SAME:
            return value is self.expected() and value is not None
        if self.check == EQUAL:
            return value is self.expected or are_equal(value, self.expected)
        if self.check == TYPE:
            return type(value) is self.expected
        if self.check == SIZE:
            return len(value) == self.expected
        if self.check == SAME_AS_SLOT:
            return value is slots[self.expected]
        if self.check == LACKS:
            return not value or value.keys().isdisjoint(self.expected)
        return True


cdef bint are_equal(a, b) except -1:
    if type(a) is not type(b):
        return False
    # 0.0 and -0.0 are equal, but trace differently. NaN is not equal to itself, but traces the same.
    return a.hex() == b.hex() if type(a) is float else a == b


cpdef Py_ssize_t first_failure(tuple guards, function, leaves) except -2:
    """Returns the number of the first guard that fails, or -1. The first slots hold the other arguments."""
    cdef list slots = [function, leaves]
    cdef Guard guard
    try:
        for guard in guards:
            value = guard.value_in(slots)
            if not guard.accepts(value, slots):
                return len(slots) - 2
            slots.append(value)
    except (LookupError, TypeError, ValueError):
        return len(slots) - 2
    return -1
