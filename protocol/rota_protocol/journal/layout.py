"""A journal is a header of 8-byte words, a lane of words for each run that may execute at once, and a log.

A word is written in one store, and in an order that leaves the file consistent if the writer dies. A new format
adds words at the end of the header or of a lane. The header gives both lengths, and a word that an older journal
lacks reads as zero, so two versions of Rota can share a journal while a node is upgraded.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from rota_protocol.messages.work import Outcome
from rota_protocol.system import processes

FORMAT = 2
# The lowest format whose code can still use a journal of this one.
OLDEST_READER = 2
WORD_BYTES = 8
# The part of the log whose blocks are reserved when the journal is made.
LOG_BYTES = 128 * 1024

WRITTEN_FORMAT, BOOT, LANES, PID, TICKS, CHILD_PID, CHILD_TICKS = range(7)
REVOKED, STARTED, LOG, NEEDS_RECYCLING, DRAINING, PIPE_READS, START_BY, EXCLUSIVE = range(7, 15)
READABLE_FROM, HEADER_LENGTH, LANE_LENGTH, LOG_START, OTHER_LOG_START, FROZEN_AT = range(15, 21)
HEADER_WORDS = 21

SEQ, BEGAN, PROGRESS_SEQ, DONE, TOTAL, STOP_SEQ, STOP, STOP_AT, WIND_UP_SEQ = range(9)
DEADLINE, KILL_AFTER = range(9, 11)
LANE_WORDS = 11

# The LOG word holds the log's bytes, its count of outcomes, and which of the two LOG_START words is in force.
ONE_OUTCOME = 2**40
OTHER_START = 2**63

# Format 1 did not state its lengths.
_FIRST_FORMAT_LENGTHS = (15, 9)

_decode_log = msgspec.msgpack.Decoder(list[Outcome]).decode


class Layout(NamedTuple):
    lanes: int
    header_words: int = HEADER_WORDS
    lane_words: int = LANE_WORDS

    def lane_start(self, lane: int) -> int:
        return self.header_words + lane * self.lane_words

    @property
    def log_offset(self) -> int:
        return self.lane_start(self.lanes) * WORD_BYTES


class UnusableJournal(Exception):
    """It is damaged, of another boot, or of a format that this version cannot use."""


def create(path: Path, lanes: int) -> None:
    # Writing every byte reserves the blocks: a store into a hole of a full disk would be a SIGBUS.
    content = bytearray(Layout(lanes).log_offset + LOG_BYTES)
    words = memoryview(content).cast("Q")
    words[WRITTEN_FORMAT], words[READABLE_FROM] = FORMAT, OLDEST_READER
    words[BOOT], words[LANES] = processes.boot_id(), lanes
    words[HEADER_LENGTH], words[LANE_LENGTH] = HEADER_WORDS, LANE_WORDS
    try:
        path.write_bytes(content)
    except OSError:
        path.unlink(missing_ok=True)
        raise


def read_layout(fd: int) -> Layout:
    length = HEADER_WORDS * WORD_BYTES
    words = memoryview(os.pread(fd, length, 0).ljust(length, b"\0")).cast("Q")
    if words[BOOT] != processes.boot_id():
        raise UnusableJournal("it was not written in this boot")
    if words[WRITTEN_FORMAT] == 1:
        layout = Layout(words[LANES], *_FIRST_FORMAT_LENGTHS)
    elif words[READABLE_FROM] > FORMAT:
        raise UnusableJournal(f"its format is {words[WRITTEN_FORMAT]}, and this Rota knows {FORMAT}")
    else:
        layout = Layout(words[LANES], words[HEADER_LENGTH], words[LANE_LENGTH])
    least_header, least_lane = _FIRST_FORMAT_LENGTHS
    is_short = not layout.lanes or layout.header_words < least_header or layout.lane_words < least_lane
    if is_short or layout.log_offset + LOG_BYTES > os.fstat(fd).st_size:
        raise UnusableJournal("it is damaged")
    return layout


def log_extent(words: memoryview) -> tuple[int, int, int]:
    """From the header: where in the log its outcomes begin, how many bytes they take, and how many they are."""
    other, log = divmod(words[LOG], OTHER_START)
    count, used = divmod(log, ONE_OUTCOME)
    return words[LOG_START + other], used, count


def decode_log(data: bytes, count: int) -> list[Outcome]:
    return _decode_log(b"\xdd" + count.to_bytes(4) + data)  # msgpack's header of an array
