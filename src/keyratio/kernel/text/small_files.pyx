"""Reading many small files in one release of the GIL. Handing it over at each system call costs more than they do."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from posix.fcntl cimport O_CLOEXEC, O_NONBLOCK, O_RDONLY, open
from posix.stat cimport fstat, struct_stat
from posix.unistd cimport close, read

from keyratio.kernel.bits cimport u8, u32, u64
from keyratio.kernel.memory cimport Memory, append
from keyratio.kernel.text.fingerprint cimport MOST_DIGESTS, take_fingerprint

cdef extern from *:
    """
    #ifdef __APPLE__
    #define st_mtim st_mtimespec
    #endif
    #define modified_at(status) ((status)->st_mtim.tv_sec * 1000000000LL + (status)->st_mtim.tv_nsec)
    """
    long long modified_at(const struct_stat* status) nogil

cdef struct Request:
    long long modified
    const char* path
    u64 inode
    Py_ssize_t size
    char* data
    Py_ssize_t digest_count  # -1 until it has been read
    u32[MOST_DIGESTS] digests


def read_starts(list files):
    """For each path, inode, mtime and size: its first bytes and their fingerprint, or None if it is not as said.

    An inode of 0 stands for any file. The mtime tells a new file from one whose inode it took.
    """
    cdef Memory memory = Memory()
    cdef Request request
    cdef Py_ssize_t at, count = len(files)
    cdef bytes path
    buffers = []
    for path, inode, modified, size in files:
        buffers.append(PyBytes_FromStringAndSize(NULL, size))
        request.path, request.inode, request.modified, request.size = path, inode, modified, size
        request.data, request.digest_count = PyBytes_AS_STRING(buffers[-1]), -1
        append(memory, &request, sizeof(request))
    cdef Request* requests = <Request*>memory.data
    with nogil:
        for at in range(count):
            fulfil(&requests[at])
    return [
        (buffers[at], (<u8*>requests[at].digests)[:4 * requests[at].digest_count])
        if requests[at].digest_count >= 0 else None
        for at in range(count)
    ]


cdef void fulfil(Request* request) noexcept nogil:
    cdef struct_stat status
    cdef int opened = open(request.path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)
    if opened < 0:
        return
    if fstat(opened, &status) == 0 and (
        not request.inode or (request.inode == status.st_ino and request.modified == modified_at(&status))
    ):
        if read(opened, request.data, request.size) == request.size:
            request.digest_count = take_fingerprint(<u8*>request.data, request.size, request.digests)
    close(opened)
