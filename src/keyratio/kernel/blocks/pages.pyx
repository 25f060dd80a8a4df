"""Check the pages of an LMDB 0.9 tree before LMDB walks them, since it aborts or crashes on a damaged one."""

from posix.unistd cimport pread

from keyratio.kernel.bits cimport load16, load32, load64, u8, u64

cdef enum:
    BRANCH = 1
    LEAF = 2
    PAGE_HEADER = 16
    NODE_HEADER = 8
    OVERFLOWS = 1  # a leaf node's flag: its value lies in pages of its own
    LONGEST_KEY = 511
    DEEPEST = 32

cdef struct File:
    int descriptor
    u64 page_size
    u64 last_page
    u64 pages_left  # ends the walk of a tree that loops


cdef bint is_sound(File* file, u8* page, u64 number, int depth) noexcept nogil:
    """`page` has room for one page of each level from this one down."""
    cdef u64 size = file.page_size, lower, upper, slot, at, end, value
    if not 2 <= number <= file.last_page or not file.pages_left:
        return False
    file.pages_left -= 1
    if pread(file.descriptor, page, size, number * size) != <ssize_t>size:
        return False
    lower, upper = load16(page + 12), load16(page + 14)
    if load64(page) != number or load16(page + 10) != <u64>(BRANCH if depth > 1 else LEAF):
        return False
    if lower & 1 or not PAGE_HEADER < lower <= upper <= size:
        return False
    for slot in range((lower - PAGE_HEADER) // 2):
        at = load16(page + PAGE_HEADER + 2 * slot)
        if at & 1 or not upper <= at <= size - NODE_HEADER or load16(page + at + 6) > LONGEST_KEY:
            return False
        end, value = at + NODE_HEADER + load16(page + at + 6), load32(page + at)
        if depth > 1:
            if end > size or not is_sound(file, page + size, value | load16(page + at + 4) << 32, depth - 1):
                return False
        elif load16(page + at + 4) == OVERFLOWS:
            if end + 8 > size or not 2 <= load64(page + end) <= file.last_page:
                return False
            if load64(page + end) + (PAGE_HEADER + value - 1) // size > file.last_page:
                return False
        elif load16(page + at + 4) or end + value > size:
            return False
    return True


def tree_is_sound(int descriptor, u64 page_size, u64 last_page, u64 root, int depth):
    if not 0 < depth <= DEEPEST:
        return depth == 0 and root == <u64>-1
    cdef File file = File(descriptor, page_size, last_page, last_page)
    cdef bytearray memory = bytearray(depth * page_size)
    cdef u8* pages = memory
    cdef bint sound
    with nogil:
        sound = is_sound(&file, pages, root, depth)
    return sound
