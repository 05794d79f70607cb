from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nemo_tune.spec.values import parse_duration_s, parse_window


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *(("90", 5400), (90, 5400), ("30:15", 1815), ("4:00:00", 14400), ("00:60:00", 3600)),
        *(("1-2", 93600), ("1-2:03", 93780), ("1-2:03:04", 93784), ("UNLIMITED", 365 * 86400)),
        *(("1h30m", 5400), ("1.5 hours", 5400), ("45 min", 2700), ("2d", 172800), ("10s", 10)),
    ],
)
def test_times(text, seconds):
    assert parse_duration_s(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "0", "-5", "1.5", "1:2:3:4", "1-", "400-0", "9" * 5000, True], ids=range(9)
)
def test_what_is_no_time(text):
    with pytest.raises(ValueError, match="Write"):
        parse_duration_s(text)


@given(st.integers(0, 300), st.integers(0, 23), st.integers(0, 59), st.integers(1, 59))
def test_the_spellings_of_one_time_agree(d, h, m, s):
    spellings = [f"{d}-{h}:{m:02}:{s:02}", f"{d * 24 + h}:{m}:{s}", f"{d}d {h}h {m}m {s}s"]
    spellings.append(f"{(d * 24 + h) * 60 + m}:{s}")
    assert set(map(parse_duration_s, spellings)) == {((d * 24 + h) * 60 + m) * 60 + s}


@given(st.integers(0, 10**6), st.integers(1, 10**6), st.sampled_from(["-", "–", "..", ":", ", "]))
def test_windows(first, length, joint):
    window = first, first + length
    assert parse_window(joint.join(map(str, window))) == parse_window(list(window)) == window


@pytest.mark.parametrize("given", ["80", "100-80", "0-0", "-1-5", "a-b", [1, 2, 3], [1.5, 2]])
def test_what_is_no_window(given):
    with pytest.raises(ValueError, match="Write them as 80-100"):
        parse_window(given)


@given(st.text("0123456789:-.,dhms ²٣", max_size=12))
def test_any_text_gives_a_sane_value_or_is_refused(text):
    with suppress(ValueError):
        assert 0 < parse_duration_s(text) <= 365 * 86400
    with suppress(ValueError):
        first, last = parse_window(text)
        assert 0 <= first <= last
