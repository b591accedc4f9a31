# cython: language_level=3
cimport cython


cdef unsigned long mix(unsigned long x, long rounds) noexcept nogil:
    cdef long i
    for i in range(rounds):
        x = (x ^ x >> 29) * 2654435761UL  # mixing
    return x


def run(long rounds):
    return mix(rounds, rounds) + both(rounds)  # running


cpdef unsigned long both(long rounds):
    cdef unsigned long x = rounds
    cdef long i
    for i in range(rounds):
        x = (x ^ x >> 27) * 40503UL
    return x


def get_value():
    return 1


def count(n):
    yield n
    yield sum(k for k in range(n))


def outer(n):
    def inner():
        return n

    return inner, lambda: n


cdef cython.floating twice(cython.floating x):
    return 2 * x


def größe(double x, float y):
    return twice(x), twice(y)


cdef class Box:
    def area(self):
        return 2

    cdef int raw(self):
        return 3

    @property
    def size(self):
        return 4
