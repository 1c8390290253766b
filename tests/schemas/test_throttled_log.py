import logging

from driftline.schemas.throttled_log import ThrottledLog


def test_each_kind_of_message_is_logged_once_a_period(caplog):
    now = 0.0
    log = ThrottledLog(logging.getLogger("driftline.test"), seconds=30, clock=lambda: now)
    for now in (0, 29, 30):
        log.warning("slow at %d", now)
        log.warning("%s is down at %d", "a", now, key="a")
    log.warning("%s is down at %d", "b", now, key="b")
    log.reset("a")
    log.warning("%s is down again", "a", key="a")
    assert caplog.messages == [
        *("slow at 0", "a is down at 0", "slow at 30", "a is down at 30"),
        *("b is down at 30", "a is down again"),
    ]
