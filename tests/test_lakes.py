"""Files that are rewritten, and `if_rewritten="replace"`."""

import os
import shutil
import tempfile
import threading
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule
from reference import STRESS, Model, contents, generated_lines, killed_at_write, write
from test_periods import assert_matches

import keyratio
from keyratio.storage.checking import check

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
BY_DAY = {"per": "day", "time_field": "day"}
REPLACE = {"if_rewritten": "replace", **BY_DAY}
days, picks = st.sampled_from(["2026-01-01", "2026-01-02", "2026-01-03"]), st.integers(0, 99)


def save(path, records):
    """Of (day, label, text)."""
    table = pd.DataFrame(records, columns=["day", "label", "text"])
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    if str(path).endswith(".csv"):
        table.to_csv(path, index=False)
    else:
        table.drop(columns="day" if "day=" in str(path) else []).to_parquet(path)
    return records


def rows(day, *texts):
    return [(f"2026-01-0{day}", "x", text) for text in texts]


class Lake(RuleBasedStateMachine):
    """Every row is unique. By default each that a run sees counts once, or else the run is refused."""

    def __init__(self):
        super().__init__()
        self.root, self.serial = Path(tempfile.mkdtemp()), count()
        self.folder, self.store = self.root / "lake", self.root / "s.kr"
        self.files, self.counted = {}, set()
        self.folder.mkdir()

    def teardown(self):
        self.replace("256MB")
        assert check(self.store) == []
        shutil.rmtree(self.root)

    def new_rows(self, day, size):
        return [(day, "xy"[n % 2], f"a n{next(self.serial)} k{n % 3}") for n in range(size)]

    def put(self, day, records, path=None):
        path = path or self.folder / f"day={day}" / f"part-{next(self.serial)}.parquet"
        self.files[path] = save(path, records)

    def take(self, day):
        taken = [path for path in self.files if path.parent.name == f"day={day}"]
        for path in taken:
            path.unlink()
        return [record for path in taken for record in self.files.pop(path)]

    @property
    def present(self):
        return {record for records in self.files.values() for record in records}

    @rule(day=days, size=st.sampled_from([1, 200]))
    def append(self, day, size):
        self.put(day, self.new_rows(day, size))

    @rule(day=days, keeps=st.booleans(), adds=st.booleans())
    def overwrite_compact_or_delete(self, day, keeps, adds):
        if records := self.take(day)[: None if keeps else 0] + self.new_rows(day, 2 if adds else 0):
            self.put(day, records)

    @rule(pick=picks)
    def rewrite_in_place(self, pick):
        if self.files:
            path = sorted(self.files)[pick % len(self.files)]
            day = self.files[path][0][0]
            self.put(day, self.files[path][1:] + self.new_rows(day, 1), path)

    def stored(self):
        with keyratio.open(self.store, "c") as store:
            found = [(row.key, row.f_nu) for row in store.top(k=None, estimator="mle")] if store.labels else []
        assert all(number == 1 for key, number in found if key[0] == "a")
        return {key[1] for key, _ in found if key[0] == "a"}

    @rule()
    def add(self):
        with keyratio.open(self.store, "c") as store:
            try:
                refused = store.add_files(self.folder, **BY_DAY).failed
            except keyratio.InputError as error:
                refused = error.added.failed
        self.counted |= {row for path, own in self.files.items() if str(path) not in refused for row in own}
        assert self.stored() == {text.split()[1] for _, _, text in self.counted}

    @rule(writes=st.integers(0, 6))
    def replace_and_be_killed(self, writes):
        def run():
            with keyratio.open(self.store, "c", memory="64KB") as store:
                store.add_files(self.folder, **REPLACE)

        killed_at_write(writes, run)
        before, after = ({text.split()[1] for _, _, text in records} for records in (self.counted, self.present))
        stored = self.stored()
        assert stored in (before, after) or before < stored < after  # with nothing to replace, it commits on the way
        self.counted = {row for row in self.counted | self.present if row[2].split()[1] in stored}
        self.replace("256MB") if before < stored < after else None

    @rule(memory=st.sampled_from(["64KB", "256MB"]))
    def replace(self, memory):
        with keyratio.open(self.store, "c", memory=memory) as store:
            store.add_files(self.folder, **REPLACE)
            assert_matches(store, sorted(self.present))
            assert not store.add_files(self.folder, **REPLACE).replaced
        self.counted = self.present


TestLake = Lake.TestCase
TestLake.settings = settings(max_examples=300 if STRESS else 20, stateful_step_count=20, phases=[Phase.generate])


def test_the_command_follows_a_lake(cli):
    add = ["add", "s.kr", "lake", "--per", "day", "--time-field", "day"]
    first = save("lake/day=2026-01-01/part-0.parquet", rows(1, "a b", "c d"))
    save("lake/day=2026-01-02/part-0.parquet", rows(2, "e f"))
    save("lake/day=2026-01-02/part-1.parquet", rows(2, "g h"))
    cli(*add)
    shutil.rmtree("lake/day=2026-01-02")
    compacted = save("lake/day=2026-01-02/part-2.parquet", rows(2, "e f", "g h", "i j"))
    assert "part-2.parquet: its partition has been rewritten" in cli(*add, status=1).stderr
    assert "Would count 1 period anew" in cli(*add, "--if-rewritten", "replace", "--dry-run").stderr
    assert "1 period anew (2026-01-02)" in cli(*add, "--if-rewritten", "replace").stderr
    with keyratio.open("s.kr") as store:
        assert_matches(store, first + compacted)


def test_a_partition_that_is_counted_on_top(store):
    first = save("lake/day=2026-01-01/a.parquet", rows(1, "a b"))
    store.add_files("lake", **BY_DAY)
    os.remove("lake/day=2026-01-01/a.parquet")
    second = save("lake/day=2026-01-01/b.parquet", rows(1, "c d"))
    store.add_files("lake", if_rewritten="new", **BY_DAY)
    third = save("lake/day=2026-01-01/c.parquet", rows(1, "e f"))
    store.add_files("lake", **BY_DAY)
    assert_matches(store, first + second + third)


@pytest.mark.parametrize("change", ["a link is turned", "the lake is moved", "a run falls in the middle", "no folders"])
def test_a_partition_is_known_however_it_is_rewritten(store, change):
    def part(root, day, number):
        if change == "no folders":
            return f"{root}/{day}{number}ad50307bf114426a57eda4815e6565-0.parquet"
        return f"{root}/day=2026-01-0{day}/part-{number}.parquet"

    kept, old = save(part("v1", 1, 0), rows(1, "a b")), part("v1", 2, 0)
    save(old, rows(2, "c d", "e f"))
    lake = "v1"
    if change == "a link is turned":
        os.symlink("v1", lake := "current")
    store.add_files(lake, **BY_DAY)
    if change == "a link is turned":
        shutil.copytree("v1", "v2")
        os.remove("current")
        os.symlink("v2", "current")
    if change == "the lake is moved":
        os.rename("v1", lake := "v2")
    new = save(part(lake, 2, 1), rows(2, "e f", "c d", "g h"))
    if change == "a run falls in the middle":
        store.add_files(lake, **BY_DAY)
    os.remove(part(lake, 2, 0))
    with pytest.raises(keyratio.InputError, match="its partition has been rewritten"):
        store.add_files(lake, **BY_DAY)
    for _ in range(2):
        store.add_files(lake, **REPLACE)
        assert_matches(store, kept + new)


@pytest.mark.parametrize("kept_as", ["export_old.csv", "export.csv.prev", "the link's last target"])
def test_an_export_whose_last_version_is_kept(store, kept_as):
    for night in range(3):
        if "link" in kept_as:
            export = save(f"{night}.csv", rows(1, f"night {night}", "a b"))
            os.symlink(f"{night}.csv", "next")
            os.rename("next", "export.csv")
        else:
            os.rename("export.csv", kept_as) if night else None
            export = save("export.csv", rows(1, f"night {night}", "a b"))
        store.add_files("export.csv", **REPLACE)
        assert_matches(store, export)


def test_two_commands_that_read_parts_of_one_export(store):
    for night in range(3):
        export = save("export.csv", [("2026-01-01", label, f"night {night}") for label in "xy"])
        for label in "xy":
            store.add_files("export.csv", where=f"label={label}", **REPLACE)
            assert_matches(store, export if night or label == "y" else export[:1])
    with pytest.raises(keyratio.InputError, match="its parts were counted apart"):
        store.add_files("export.csv", change_options=True, **BY_DAY)


def test_the_remedy_for_a_period_that_cannot_be_counted_anew(store):
    kept = save("lake/day=2026-01-01/part-0.parquet", rows(1, "a b"))
    save("lake/day=2026-01-01/part-1.parquet", rows(1, "c d"))
    store.add_files("lake", **BY_DAY)
    with store.batch(period="2026-01-01") as batch:
        batch.add("e f", "x")
    new = save("lake/day=2026-01-01/part-1.parquet", rows(1, "g h"))
    with pytest.raises(keyratio.InputError, match=r"unchanged out with `keyratio remove`.*keyratio drop"):
        store.add_files("lake", **REPLACE)
    store.remove_files("lake/day=2026-01-01/part-0.parquet")
    store.drop(period="2026-01-01")
    store.add_files("lake", **REPLACE)
    assert_matches(store, kept + new)


def test_a_nightly_export_beside_files_that_share_its_periods(store):
    other = save("elsewhere/other.csv", rows(1, "o p") + rows(2, "q r") + rows(3, "s t"))
    store.add_files("elsewhere", **BY_DAY)
    store.add_files("elsewhere", again=True, **BY_DAY)
    save("export.csv", rows(1, "a b") + rows(3, "c d"))
    store.add_files("export.csv", **BY_DAY)
    with store.batch(period="2026-01-02") as batch:
        batch.add("u v", "x")
    export = save("export.csv", rows(1, "a c") + rows(4, "e f"))
    assert store.add_files("export.csv", **REPLACE).replaced == ["2026-01-01", "2026-01-03"]
    assert_matches(store, 2 * other + export + rows(2, "u v"))
    store.remove_files(["export.csv", "elsewhere"])
    assert_matches(store, rows(2, "u v"))


@pytest.mark.parametrize("obstacle", ["no period", "a batch", "a batch that was merged", "a file that is gone"])
def test_what_cannot_be_counted_anew_is_refused(new_store, obstacle):
    store, period = new_store(), {} if obstacle == "no period" else {"period": "p"}
    store.add_files(write("a.txt", "a b\n"), "x", **period)
    if "batch" in obstacle:
        shard = new_store() if "merged" in obstacle else store
        with shard.batch(period="p") as batch:
            batch.add("c d", "x")
        if shard is not store:
            keyratio.merge("merged.kr", [store, shard])
            with keyratio.open("merged.kr") as merged:
                merged.backup("copy.kr")
            store = new_store("copy.kr")
    if obstacle == "a file that is gone":
        store.add_files(write("b.txt", "c d\n"), "x", **period)
        os.remove("b.txt")
    before = contents(store)
    with pytest.raises(keyratio.InputError, match="no period" if not period else "keyratio drop --period p"):
        store.add_files(write("a.txt", "e f\n"), "x", if_rewritten="replace", **period)
    assert contents(store) == before
    if period:
        store.drop(period="p")
        store.add_files("a.txt", "x", if_rewritten="replace", **period)
        Model().add("e f", "x").assert_matches(store)


@pytest.mark.parametrize("memory", ["64KB", "256MB"])
@pytest.mark.parametrize("fault", ["half written", "a bad record"])
def test_a_file_that_fails_leaves_the_old_counts(new_store, memory, fault):
    store, path = new_store(memory=memory), "lake/day=2026-01-01/new.parquet"
    old = save("lake/day=2026-01-01/old.parquet", rows(1, "a b"))
    store.add_files("lake", **BY_DAY)
    os.remove("lake/day=2026-01-01/old.parquet")
    later, new = save("lake/day=2026-01-02/a.parquet", rows(2, "c d")), rows(1, *generated_lines(3000))
    save(path, new + rows(1, "x" * (2 << 20)))
    if fault == "half written":
        os.truncate(path, 100)
    with pytest.raises(keyratio.InputError, match=r"nothing is replaced while .*new\.parquet"):
        store.add_files("lake", **REPLACE)
    assert_matches(store, old + later)
    save(path, new)
    store.add_files("lake", **REPLACE)
    assert_matches(store, new + later)


def test_a_stop_leaves_the_old_counts(new_store):
    store, stop = new_store(memory="64KB", threads=1), threading.Event()
    old = save("a.csv", rows(1, "a b"))
    store.add_files("a.csv", **BY_DAY)
    save("a.csv", rows(1, *generated_lines(9000)))
    assert store.add_files("a.csv", stop=stop, progress=lambda *_: stop.set(), **REPLACE).stopped
    assert_matches(store, old)


def test_old_logs_and_files_that_were_filtered_out_are_not_missed(store):
    store.add_files(write("in/a.log", "a b\n"), "x", period="p")
    os.rename("in/a.log", "in/a.log.1")
    store.add_files([write("in/a.log", "c d\n"), write("in/b.txt", "e f\n")], "x", period="q")
    os.remove("in/a.log.1")
    os.remove("in/b.txt")
    assert not store.add_files("in", "x", period="r", include="*.log", if_rewritten="replace").replaced
    assert store.add_files("in", "x", period="r", if_rewritten="replace").replaced == ["q"]
    assert_matches(store, [("p", "x", "a b"), ("q", "x", "c d")])
