import signal

import pytest

from tests.stream.topics import write
from willbuy.stream.kafka.tail import SeenIds

A, B, A_AGAIN = b'{"id":"a@1","model":"v1"}', b'{"id":"b@1"}', b'{"id":"a@1","model":"v2"}'


def test_saved_predictions_keep_the_first_of_each_id(settings, willbuy, tmp_path):
    write(settings, "predictions", [A, B, A_AGAIN])
    willbuy("tail", "predictions", "--exit", "--out", "saved.jsonl")
    assert (tmp_path / "saved.jsonl").read_bytes() == A + b"\n" + B + b"\n"


def test_other_topics_are_printed_whole(settings, willbuy):
    write(settings, "rejects", [A, A], partition=2)
    assert willbuy("tail", "rejects", "--exit").stdout.encode().splitlines() == [A, A]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_following_from_the_end_misses_nothing_new_and_stops_cleanly(settings, willbuy, how):
    if exists := how == signal.SIGINT:
        write(settings, "scores", [A])
    following = willbuy.start("tail", "scores", "--from-end")
    following.wait_for("Following" if exists else "Waiting for a worker")
    write(settings, "scores", [B])
    following.wait_for(B.decode())
    following.send_signal(how)
    assert following.wait(60) == 0
    assert following.output.endswith(f"Ctrl-C stops.\n{B.decode()}\n")


def test_a_missing_topic_leaves_the_file_as_it_was(settings, willbuy, tmp_path):
    (tmp_path / "saved.jsonl").write_text("kept")
    done = willbuy("tail", "predictions", "--exit", "--out", "saved.jsonl", code=1)
    assert f"no topic {settings.topic('predictions')}" in done.stderr
    assert (tmp_path / "saved.jsonl").read_text() == "kept"


def test_only_the_latest_ids_are_remembered():
    seen, messages = SeenIds(10), [b'{"id":"%d"}' % number for number in range(35)]
    assert all(map(seen.is_new, messages))
    assert not any(map(seen.is_new, messages[-10:]))
    assert seen.is_new(messages[0])
    assert seen.is_new(b"no JSON") and seen.is_new(b"no JSON")
