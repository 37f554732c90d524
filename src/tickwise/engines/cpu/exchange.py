"""Trading spikes with the other ranks, from inside the compiled tick loop.

Each rank sends one parcel to all: a header, and then (tick, cell) for each new spike. Parcels have one size,
so that a trade is a single collective. All ranks work out that size from the trades before, and trade again
with a larger one when some rank's spikes did not fit.

A trade comes once per shortest delay between cells, and at least every 2^20 × ranks / cells ticks. Between
chunks of ticks there are three small collectives, and each recorded value goes to rank 0 in 8 bytes. At the
end of a trial, all ranks get the state of all cells.
"""

from typing import NamedTuple

import numpy as np

from tickwise.engines.cpu.cell_kernel import NON_FINITE
from tickwise.runtime.loops import address_of, call_kernel, inlined, load_acquire, store_release, yield_core
from tickwise.runtime.threads import message_from

# Added to a member's count of spikes, it asks all to stop after this epoch.
CROWDED = 2**40
_SPARE_SPIKES = 8
_POLLS_BEFORE_YIELD = 200
# Where MPI keeps its request, its flag and its status in `Exchange.words`, and where the parcels' room is.
_REQUEST, _IS_DONE, _STATUS, _ROOM, _N_WORDS = 0, 1, 2, 15, 16


class Exchange(NamedTuple):
    """The first five are those of `MpiWorld.native_allgather`. `log` gets the other ranks' spikes."""

    iallgather: int
    test: int
    communicator: int
    byte_type: int
    alarm: int
    rank: int
    n_ranks: int
    words: np.ndarray
    parcel: np.ndarray
    parcels: np.ndarray
    log: np.ndarray


def new_exchange(
    native: tuple[int, int, int, int, int], rank: int, n_ranks: int, most_per_trade: int, n_logged: int
) -> Exchange:
    """`most_per_trade` bounds the spikes of any one rank. Most of the memory is never touched."""
    parcel, parcels = (np.empty((n * (1 + most_per_trade), 2), np.int32) for n in (1, n_ranks))
    log = np.empty((n_logged, 2), np.int32)
    return Exchange(*native, rank, n_ranks, np.zeros(_N_WORDS, np.int64), parcel, parcels, log)


@inlined
def trade(
    exchange: Exchange, logs: np.ndarray, n_sent: np.ndarray, barrier: np.ndarray, n_logged: int
) -> int:
    """As member 0, send what the team brought to its last meeting, and log what the other ranks send.

    Return a message like a member's, for all other ranks together. If they cannot be reached, it ends the
    loop as a failed cell does, and the next collective says why.
    """
    _pack(exchange.parcel, logs, n_sent, barrier)
    parcels, room, most = exchange.parcels, exchange.words[_ROOM], 0
    while True:
        if not _allgather(exchange, 8 * (1 + room)):
            return NON_FINITE
        for rank in range(exchange.n_ranks):
            if parcels[rank * (1 + room), 0] == NON_FINITE:
                return NON_FINITE
            most = max(most, parcels[rank * (1 + room), 0])
        if most <= room:
            break
        room = most
    crowded = 0
    for rank in range(exchange.n_ranks):
        header = rank * (1 + room)
        crowded |= parcels[header, 1]
        if rank != exchange.rank:
            for index in range(header + 1, header + 1 + parcels[header, 0]):
                exchange.log[n_logged, 0], exchange.log[n_logged, 1] = parcels[index, 0], parcels[index, 1]
                n_logged += 1
    # The room grows at once, and shrinks slowly.
    wanted = max(most + most // 2 + _SPARE_SPIKES, room - room // 16)
    exchange.words[_ROOM] = min(wanted, len(exchange.parcel) - 1)
    return n_logged + CROWDED * crowded


@inlined
def _pack(parcel: np.ndarray, logs: np.ndarray, n_sent: np.ndarray, barrier: np.ndarray) -> None:
    n_spikes, crowded = 0, False
    for sender in range(len(barrier) - 1):
        message = message_from(barrier, sender, 0)
        if message == NON_FINITE:
            n_spikes = NON_FINITE
            break
        crowded |= message >= CROWDED
        for index in range(n_sent[sender], message % CROWDED):
            n_spikes += 1
            parcel[n_spikes, 0], parcel[n_spikes, 1] = logs[sender, index, 0], logs[sender, index, 1]
    parcel[0, 0], parcel[0, 1] = n_spikes, crowded


@inlined
def _allgather(exchange: Exchange, n_bytes: int) -> bool:
    """Return whether it succeeded. MPI's own wait would spin on a core that the awaited rank may need."""
    words, byte_type = address_of(exchange.words), exchange.byte_type
    sent, received, request = address_of(exchange.parcel), address_of(exchange.parcels), words + 8 * _REQUEST
    arguments = (sent, n_bytes, byte_type, received, n_bytes, byte_type, exchange.communicator, request)
    error = np.int32(call_kernel(exchange.iallgather, arguments))
    exchange.words[_IS_DONE], n_polls = 0, 0
    while not (error or exchange.words[_IS_DONE]):
        error = np.int32(call_kernel(exchange.test, (request, words + 8 * _IS_DONE, words + 8 * _STATUS)))
        n_polls += 1
        if n_polls > _POLLS_BEFORE_YIELD:
            if load_acquire(exchange.alarm):
                return False
            yield_core()
    if error:
        store_release(exchange.alarm, error)
    return not error
