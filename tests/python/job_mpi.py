"""Two ranks of Open MPI on GPU 0 send each other stitched blocks, and check every byte.

usage: mpirun -n 2 weir run --preload job_mpi.py LIBMPI
"""

import ctypes
import sys
from ctypes import byref, c_int, c_void_p

import numpy

import driver
import weir

MIB = 2**20

driver.make_current(0)
mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
world, byte = (
    ctypes.cast(mpi[name], c_void_p) for name in ("ompi_mpi_comm_world", "ompi_mpi_byte")
)
assert mpi.MPI_Init(None, None) == 0
rank = c_int()
mpi.MPI_Comm_rank(world, byref(rank))
own, other = rank.value, 1 - rank.value
heap = weir.default_resource(0)


def pattern(size, sender, turn):
    return numpy.arange(size // 4, dtype="u4") + numpy.uint32((2 * turn + sender) << 26)


def exchange(source, target, size, turn):
    sent, received = pattern(size, own, turn), numpy.empty(size // 4, "u4")
    driver.call("cuMemcpyHtoD", source, sent.ctypes.data, size)
    driver.call("cuCtxSynchronize")
    half = (size, byte, other, turn)
    assert mpi.MPI_Sendrecv(c_void_p(source), *half, c_void_p(target), *half, world, None) == 0
    driver.call("cuMemcpyDtoH", received.ctypes.data, target, size)
    assert (received == pattern(size, other, turn)).all(), f"turn {turn} brought wrong bytes"


def from_driver(size):
    address = driver.made_by("cuMemAlloc", size)
    return address, lambda: driver.call("cuMemFree", address)


def as_a_framework_does(size):
    buffer = weir.Buffer(heap, size, None)
    return buffer.pointer, buffer.close


target, _ = from_driver(120 * MIB)
turns = iter(range(16))
for allocate in (from_driver, as_a_framework_does):
    heap.trim()
    addresses = set()
    for size in (4 * MIB, 50 * MIB, 20 * MIB, 50 * MIB):
        source, free = allocate(size)
        addresses.add(source)
        exchange(source, target, size, next(turns))
        free()
    assert len(addresses) == 1

    heap.trim()
    frees = [allocate(40 * MIB)[1] for _ in range(6)]
    for free in frees[1::2]:
        free()
    views = heap.statistics().views_built
    stitched, free_stitched = allocate(120 * MIB)
    assert heap.statistics().views_built > views
    exchange(stitched, target, 120 * MIB, next(turns))
    exchange(target, stitched, 120 * MIB, next(turns))
    for free in (free_stitched, *frees[::2]):
        free()

# Each side's server answers until the other has mapped all that it needs.
assert mpi.MPI_Barrier(world) == 0
print(f"rank {own} is right on {heap.name}", flush=True)
assert mpi.MPI_Finalize() == 0
