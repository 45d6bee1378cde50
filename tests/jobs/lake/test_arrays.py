import io

import numpy as np
import pyarrow as pa
import pytest

from emotionet_jobs.lake.index import arrays
from emotionet_jobs.lake.index.arrays import ArrayReader, ArrayWriter, Corrupt

KINDS = {"words": "<u8", "records": [("bits", "<u8", 2), ("place", "<u4")], "names": "S33"}


def written(**named):
    writer = ArrayWriter(file := io.BytesIO())
    for name, pieces in named.items():
        writer.add(name, pieces)
    writer.finish()
    return file.getvalue()


@pytest.mark.parametrize("seed", range(20))
def test_any_items_come_back_as_they_were_written(seed, monkeypatch):
    monkeypatch.setattr(arrays, "_PAGES_AT_ONCE", 7)
    monkeypatch.setattr(arrays, "_LOCAL_PAGES", 5)
    chance, length = np.random.default_rng(seed), [0, 1, 127, 9000][seed % 4]
    made = {name: np.frombuffer(chance.bytes(length * np.dtype(kind).itemsize), kind) for name, kind in KINDS.items()}
    cuts = np.sort(chance.integers(0, length + 1, 3))
    data = written(**{name: np.split(array, cuts) for name, array in made.items()})
    reader = ArrayReader(pa.BufferReader(data), is_local=seed < 10)
    for name, array in made.items():
        assert reader.whole(name).tobytes() == array.tobytes()
        for count in (0, 5, 500) if length else (0,):
            numbers = chance.integers(0, length or 1, count)
            assert reader.take(name, numbers).tobytes() == array[numbers].tobytes()


def test_every_changed_byte_lost_end_and_misplaced_page_is_noticed():
    data = written(words=[np.arange(200)])
    flipped = [data[:at] + bytes([data[at] ^ 128]) + data[at + 1 :] for at in range(len(data))]
    moved = [data[1024:2048] + data[:1024] + data[2048:], bytes(1024) + data[1024:], data[1024:]]
    for damaged in [*flipped, *moved, *(data[:length] for length in range(0, len(data), 7)), bytes(len(data))]:
        with pytest.raises(Corrupt):
            ArrayReader(pa.BufferReader(damaged), is_local=True).whole("words")


def test_a_few_items_cost_a_few_pages():
    class Counting(pa.BufferReader):
        total = 0

        def read_at(self, size, offset):
            self.total += size
            return super().read_at(size, offset)

    file = Counting(written(words=[np.arange(500_000)]))
    assert ArrayReader(file, is_local=True).take("words", np.array([499_999, 3])).tolist() == [499_999, 3]
    assert file.total == 3 * 1024
