"""Short digests of a file's first bytes and of its lines, to know it by. They are part of the format."""

from keyratio.kernel.bits cimport load64, u8, u32, u64
from keyratio.kernel.memory cimport Memory, append
from keyratio.kernel.text.hashing cimport mix, hash_token
from keyratio.kernel.text.unicode cimport is_newline

cdef enum:
    LONGEST_LINE = 128  # of which a digest is taken


def prefix_marks(bytes data, Py_ssize_t size):
    """Four bytes for each of the first 8, 16, 32, ... of `size` bytes."""
    cdef const u8* p = data
    cdef u32[64] marks
    cdef u64 state = 0
    cdef Py_ssize_t at, count = 0
    for at in range(8, min(size, len(data)) + 1, 8):
        state = (state ^ state >> 29) * 0x9E3779B97F4A7C15ULL + load64(p + at - 8)
        if not at & (at - 1):
            marks[count], count = mix(state, at) >> 32, count + 1
    return (<u8*>marks)[:4 * count]


def line_marks(bytes data, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t most):
    """Four bytes for each of the last lines in a range that are not blank, the last first."""
    cdef const u8* text = data
    cdef Memory marks = Memory()
    cdef u8[LONGEST_LINE + 4] line
    cdef Py_ssize_t end = min(stop, len(data)), first, size, i
    cdef u32 mark
    while end > start and marks.size < 4 * most:
        if text[end - 1] <= 32:
            end -= 1
            continue
        first = end
        while first > start and not is_newline(text[first - 1]):
            first -= 1
        size = min(end - first, LONGEST_LINE)
        for i in range(size):
            line[i] = text[first + i]
        mark = mix(hash_token(line, size), end - first) >> 32
        append(marks, &mark, 4)
        end = first
    return marks.data[:marks.size] if marks.size else b""
