import msgspec
import pytest

from tests.shops import START, Event, events_of
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.engine.sessions.watermark import Watermark
from willbuy.offline.retraining.late_buys import settled_until
from willbuy.schemas.times import DAY, HOUR
from willbuy.storage.checkpoints import Checkpoint, Head
from willbuy.storage.history import History

YEARS_LATER = START + 1000 * DAY


def hourly(first, last):
    clicks = [Event(str(hour), START + hour * HOUR) for hour in range(first, last + 1)]
    return finish_all([events_of(clicks)], Sessions(HOUR))


def settled_hour(settings, *, file=None, stream=None, dry=False, now=YEARS_LATER):
    """Fill a history with a visit an hour. A stream's time is an hour after its last visit."""
    with History(settings) as history:
        if file:
            history.add(hourly(*file), "a file")
        if stream:
            time = START + (stream[1] + 1) * HOUR
            watermark = Watermark(HOUR, [], time + dry, newest_click=time - HOUR if dry else time)
            cursor = Checkpoint(Head("s", 1, watermark), (Sessions(HOUR).changes(whole=True),))
            history.archive(hourly(*stream), "s", "a topic", cursor.entries())
        return round((settled_until(history, now) - START) / HOUR)


@pytest.mark.parametrize(
    ("history", "hour"),
    [
        pytest.param({"file": (0, 200)}, 200, id="a file is complete"),
        pytest.param({"stream": (0, 199)}, 176, id="a stream waits a day of its own time"),
        pytest.param({"stream": (0, 7)}, 6, id="a young shop waits a quarter of its age"),
        pytest.param({"file": (0, 200), "stream": (201, 204)}, 200, id="a file does not wait"),
        pytest.param({"file": (300, 400), "stream": (0, 9)}, 400, id="an old stream is no bar"),
        pytest.param({"stream": (0, 199), "dry": True}, 199, id="a finished replay is complete"),
        pytest.param(
            {"stream": (0, 199), "dry": True, "now": START + 205 * HOUR},
            181,
            id="a quiet night waits by the wall clock",
        ),
    ],
)
def test_labels_are_trusted_once_no_buy_can_change_them(empty, history, hour):
    assert settled_hour(empty, **history) == hour


def test_a_shop_whose_buys_come_at_once_need_not_wait(empty):
    assert settled_hour(msgspec.structs.replace(empty, late_buys="0s"), stream=(0, 199)) == 199
