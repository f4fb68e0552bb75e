import gc

import pytest
from rocksdict import Options, Rdict

from willbuy.engine.journal import Change
from willbuy.engine.sessions.watermark import Watermark
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.storage.checkpoints import Checkpoint, Head, Saved, Store
from willbuy.storage.home import read_framed


def checkpoint(offset, sessions, counts):
    return Checkpoint(
        Head(stream="s", offset=offset, watermark=Watermark(1, [])), (sessions, counts)
    )


def contents(saved):
    return saved.head.offset, list(saved.journal(0)), list(saved.journal(1))


def test_journals_grow_or_start_anew_and_what_is_replaced_leaves_rocksdb(tmp_path):
    store = Store(settings := Settings(home=str(tmp_path)))
    store.write(checkpoint(1, Change(True, [b"a", b"b"]), Change(True, [b"x"])))
    store.write(checkpoint(2, Change(True, [b"c"]), Change(False, [b"y"])))
    store.snapshot(snapshot := tmp_path / "snapshot")
    store.close()
    with Rdict(str(store.folder / "rocksdb"), Options(raw_mode=True)) as database:
        assert len(list(database.keys())) == 4
    expected = (2, [b"c"], [b"x", b"y"])
    assert contents(Store(settings).saved()) == expected
    assert contents(Saved(read_framed(snapshot), snapshot)) == expected

    snapshot.write_bytes(snapshot.read_bytes()[:-1] + b"z")
    with pytest.raises(WillbuyError, match="damaged"):
        contents(Saved(read_framed(snapshot), snapshot))


@pytest.mark.parametrize("head", [b'{"format":3}', b"not JSON"])
def test_state_of_a_newer_format_or_with_a_damaged_head_is_begun_anew(tmp_path, head):
    (store := Store(settings := Settings(home=str(tmp_path)))).close()
    with Rdict(str(store.folder / "rocksdb"), Options(raw_mode=True)) as database:
        database[b"head"] = head
    assert Store(settings).saved() is None


def test_state_that_another_program_has_open_is_left_whole(tmp_path):
    store = Store(settings := Settings(home=str(tmp_path)))
    store.write(checkpoint(1, Change(True, [b"a"]), Change(True, [])))
    store.close()
    other = Rdict(str(store.folder / "rocksdb"), Options(raw_mode=True))
    with pytest.raises(WillbuyError, match="Stop any other program"):
        Store(settings)
    other.close()
    gc.collect()  # The store that failed lets go of its folder.
    assert contents(Store(settings).saved()) == (1, [b"a"], [])


def test_a_bug_in_reading_the_state_leaves_it_whole(tmp_path, monkeypatch):
    store = Store(settings := Settings(home=str(tmp_path)))
    store.write(checkpoint(1, Change(True, [b"a"]), Change(True, [])))
    store.close()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Saved, "__init__", lambda *_: 1 / 0)
        Store(settings)
    gc.collect()
    assert contents(Store(settings).saved()) == (1, [b"a"], [])


def test_workers_on_one_machine_get_a_folder_each(tmp_path):
    stores = [Store(Settings(state=str(tmp_path))) for _ in range(2)]
    assert [store.folder.name for store in stores] == ["worker-1", "worker-2"]
