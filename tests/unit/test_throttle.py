"""The limits on failed sign-ins, and who gets past them."""

import pytest

from agentctl.access import throttle as limits
from agentctl.access.throttle import Throttle, Throttled

HERE, THERE = "192.0.2.1", "192.0.2.2"


@pytest.fixture
def throttle():
    return Throttle()


def may_try(throttle, login, password, address):
    try:
        throttle.check(throttle.attempt(login, password, address))
    except Throttled:
        return False
    return True


def fail(throttle, attempts):
    for attempt in attempts:
        assert may_try(throttle, *attempt)
        throttle.failed(throttle.attempt(*attempt))


def test_guesses_at_one_login_from_one_address_stop_only_that_pair(throttle):
    fail(throttle, (("ann", str(n), HERE) for n in range(limits.PER_LOGIN_AND_ADDRESS)))
    assert not may_try(throttle, "ann", "next", HERE)
    assert may_try(throttle, "ann", "next", THERE) and may_try(throttle, "bob", "next", HERE)


def test_guesses_from_many_addresses_stop_the_login_but_not_where_it_has_signed_in(throttle):
    throttle.succeeded(throttle.attempt("ann", "right", HERE), is_key=False)
    fail(throttle, (("ann", str(n), f"198.51.100.{n}") for n in range(limits.PER_LOGIN)))
    assert may_try(throttle, "ann", "right", HERE)
    assert not may_try(throttle, "ann", "right", THERE)


def test_guesses_at_many_logins_stop_the_address_and_its_ipv6_network_but_no_known_key(throttle):
    throttle.succeeded(throttle.attempt("bot", "key", HERE), is_key=True)
    fail(throttle, ((f"role{n}", "guess", f"2001:db8::{n}") for n in range(limits.PER_ADDRESS)))
    assert not may_try(throttle, "ann", "guess", "2001:db8::ffff")
    assert may_try(throttle, "bot", "key", "2001:db8::ffff") and may_try(throttle, "ann", "guess", "2001:db8:1::1")


def test_refusals_are_no_way_to_guess_a_known_password_without_end(throttle):
    throttle.succeeded(throttle.attempt("ann", "right", HERE), is_key=False)
    fail(throttle, (("ann", str(n), HERE) for n in range(limits.PER_LOGIN_AND_ADDRESS)))
    for number in range(limits.REFUSALS_BEFORE_ALL_WAIT):
        assert may_try(throttle, "ann", "right", HERE) and not may_try(throttle, "ann", f"more{number}", HERE)
    assert not may_try(throttle, "ann", "right", HERE)


def test_an_old_key_that_keeps_coming_is_stopped_and_locks_out_no_new_one(throttle):
    throttle.succeeded(throttle.attempt("bot", "old", HERE), is_key=True)
    fail(throttle, [("bot", "old", HERE)] * limits.PER_PASSWORD)
    assert not may_try(throttle, "bot", "old", HERE)
    assert may_try(throttle, "bot", "new", HERE)


def test_failures_count_only_within_their_window(throttle, monkeypatch):
    monkeypatch.setattr(limits, "WINDOW_SECONDS", 0)
    fail(throttle, (("ann", str(n), HERE) for n in range(2 * limits.PER_ADDRESS)))
    assert may_try(throttle, "ann", "next", HERE)
