"""Durable counters for a consumer, each as its best user would write it.

`commit` counts the whitespace bigrams of some (text, label) messages under their labels and in all, and saves an
offset, atomically and synced. `counts` gives a key's count under a label, and its total.
"""

import sqlite3
import subprocess
import time
import zlib
from collections import Counter
from itertools import pairwise
from pathlib import Path

import keyratio

LABELS = [f"l{number}" for number in range(20)]


def messages_of(data):
    """Each line that has a bigram, under one of 20 labels."""
    lines = (" ".join(words) for words in map(str.split, data.decode().split("\n")) if len(words) > 1)
    return [(line, LABELS[zlib.crc32(line.encode()) % 20]) for line in lines]


class Keyratio:
    def __init__(self, path="live.kr", period=None):
        self.store, self.period = keyratio.open(path, "c", tokenizer="whitespace"), period

    def commit(self, messages, offset):
        with self.store.batch(period=self.period and self.period(offset)) as batch:
            for text, label in messages:
                batch.add(text, label)
            batch.checkpoints["offset"] = offset

    def counts(self, key, label):
        return self.store.counts(key, label)[::2]

    def close(self):
        self.store.close()


class SQLite:
    """A key's rows lie together, so its total needs no row of its own."""

    UPSERT = "insert into counts values (?, ?, ?) on conflict do update set n = n + excluded.n"

    def __init__(self, path="counts.db"):
        self.db = sqlite3.connect(path)
        self.db.executescript("""
            pragma journal_mode = wal; pragma synchronous = full; pragma cache_size = -262144;
            create table if not exists counts (key text, label text, n int, primary key (key, label)) without rowid;
            create table if not exists offsets (name text primary key, offset int) without rowid;
            insert or ignore into offsets values ('offset', 0)""")

    def commit(self, messages, offset):
        counts = Counter((f"{a} {b}", label) for text, label in messages for a, b in pairwise(text.split()))
        with self.db:
            self.db.executemany(self.UPSERT, [(*pair, count) for pair, count in sorted(counts.items())])
            self.db.execute("update offsets set offset = ?", (offset,))

    def counts(self, key, label):
        query = "select coalesce(sum(n * (label = ?)), 0), coalesce(sum(n), 0) from counts where key = ?"
        return self.db.execute(query, (label, key)).fetchone()

    def close(self):
        self.db.close()


class Redis:
    """A script splits and counts, so a commit is one round trip. A label is a hash, and totals are their sum."""

    SCRIPT = """
        for at = 2, #ARGV, 2 do
            local last
            for word in string.gmatch(ARGV[at], '[^ ]+') do
                if last then redis.call('HINCRBY', ARGV[at + 1], last .. ' ' .. word, '1') end
                last = word
            end
        end
        redis.call('SET', 'offset', ARGV[1])"""

    def __init__(self, path="redis"):
        import redis

        Path(path).mkdir(exist_ok=True)
        options = "--port 0 --unixsocket socket --appendonly yes --appendfsync always --logfile log"
        self.server = subprocess.Popen(["redis-server", *options.split(), "--save", ""], cwd=path)
        while not Path(path, "socket").exists():
            assert self.server.poll() is None
            time.sleep(0.01)
        self.client = redis.Redis(unix_socket_path=f"{path}/socket", single_connection_client=True)
        self.script = self.client.script_load(self.SCRIPT)

    def commit(self, messages, offset):
        self.client.evalsha(self.script, 0, offset, *[part for message in messages for part in message])

    def counts(self, key, label):
        found = {name: int(self.client.hget(name, key) or 0) for name in LABELS}
        return found[label], sum(found.values())

    def close(self):
        self.client.close()
        self.server.kill()
        self.server.wait()


class ClickHouse:
    """The offset is a row of the same insert, which makes the two atomic."""

    def __init__(self, path="clickhouse"):
        from chdb import session

        self.session = session.Session(path)
        self.session.query("set max_query_size = 1000000000")
        self.session.query("""
            create table counts (key String, label LowCardinality(String), n UInt64)
            engine SummingMergeTree order by (key, label) settings fsync_after_insert = 1, fsync_part_directory = 1""")
        self.offset = 0

    def commit(self, messages, offset):
        lines = "\n".join([f"{label} {text}" for text, label in messages])
        self.session.query(f"""
            insert into counts select key, label, n from (
                select splitByChar(' ', arrayJoin(splitByChar('\n', $lines${lines}$lines$))) words, words[1] label,
                    arrayJoin(arrayMap((a, b) -> a || ' ' || b, arraySlice(words, 2, -1), arraySlice(words, 3))) key,
                    1 n)
            union all select '', '', {offset - self.offset}""")
        self.offset = offset

    def counts(self, key, label):
        query = f"select sumIf(n, label = '{label}'), sum(n) from counts where key = $key${key}$key$"
        return tuple(map(int, self.session.query(query, "CSV").bytes().split(b",")))

    def close(self):
        self.session.close()
