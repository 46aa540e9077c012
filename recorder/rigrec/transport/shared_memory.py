"""Anonymous shared memory, which a child inherits as a descriptor and the kernel frees with its last user."""

import ctypes
import os

_MFD_CLOEXEC = 1


def create_shared_memory(name: str, size_bytes: int) -> int:
    """Return the descriptor of a sparse memory file. Unlike /dev/shm, it has no size limit of its own."""
    # Portable builds of Python lack os.memfd_create.
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.ftruncate(descriptor, size_bytes)
    return descriptor
