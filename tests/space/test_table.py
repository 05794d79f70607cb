import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nemo_tune.errors import InputError
from nemo_tune.frameworks.nemo.paths import PATHS
from nemo_tune.space.table import Row, read_table

HEADER = "tp,sequence_parallel,status,step_time_s,peak_memory_gb\n"
TABLE = HEADER + "2,true,ok,1.5,40.25\n1,false,oom,,\n"
ROWS = [
    Row({"tp": 2, "sequence_parallel": True}, "ok", 1.5, 40.25, ()),
    Row({"tp": 1, "sequence_parallel": False}, "oom", None, None, ()),
]


@pytest.fixture(scope="module")
def rows_of(tmp_path_factory):
    file = tmp_path_factory.mktemp("tables") / "table.csv"

    def rows_of(text, encoding="utf-8"):
        file.write_bytes(text.encode(encoding))
        return read_table(file, PATHS)

    return rows_of


SAVED = {
    "plain": TABLE,
    "a BOM and CRLF": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "semicolons and decimal commas": "sep=;\n" + TABLE.replace(",", ";").replace(".", ","),
    "quoted decimal commas": TABLE.replace("1.5", '"1,5"'),
    "units": TABLE.replace("1.5", "1.5 s").replace("40.25", "40.25GB"),
    "spaces": TABLE.replace(",", " , "),
    "capitals": TABLE.upper(),
    "titles in words": TABLE.replace("_", " ").replace("tp", "Tensor Parallel Size"),
    "a title, a comment and empty rows": f"My sweep,,\n\n{TABLE},,,,\n# done\n",
    "empty columns": TABLE.replace("\n", ",,\n"),
    "short rows": TABLE.replace("oom,,", "oom"),
    "pandas' index and floats": f",{HEADER}0,2.0,True,ok,1.5,40.25\n1,1.0,False,oom,NaN,NaN\n",
    "two files joined": TABLE + TABLE,
    "#N/A first": "step_time_s,status,peak_memory_gb,tp,sp\n1.5,ok,40.25,2,1\n#N/A,oom,-,1,0",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_as_spreadsheets_save_it(rows_of, text):
    assert rows_of(text) == ROWS


def test_excels_unicode_text(rows_of):
    assert rows_of(TABLE.replace(",", "\t"), "utf-16") == ROWS


def test_a_series(rows_of):
    [row] = rows_of("tp,status,step_time_s,step_times\n1,ok,2,nan 2.5 1.5")
    assert row.step_times == (None, 2.5, 1.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: has no header"),
        (HEADER, ": has a header and no rows"),
        ("tp,status\n", ":1: has no header. It needs the columns: knobs, status, step_time_s"),
        ("title\ntpp,status,step_time_s\n", ":2: column tpp is not a knob. Did you mean tp"),
        ("tp,TP,status,step_time_s\n", ":1: column tp is there twice"),
        (TABLE + "4,true,ok,1,5,40\n", ":4: has 6 cells under 5 titles"),
        (TABLE + "4,true,ok,,\n", ":4: is ok and has no step_time_s"),
        (TABLE + "4,true,ok,15 ms,\n", ":4: step_time_s: '15 ms' is not a number"),
        (TABLE + "4,true,ok,0,\n", ":4: step_time_s: '0' is not a number above 0"),
        (TABLE + "4,true,fail,,\n", ":4: status 'fail' is not known. Did you mean failed"),
        (TABLE + ",true,ok,1,\n", ":4: tp: must be a whole number"),
        (TABLE + "2,true,ok,9,\n", ":4: tp=2 sequence_parallel=true has another result above"),
    ],
    ids=range(12),
)
def test_an_error_gives_the_line_and_the_cause(rows_of, text, message):
    with pytest.raises(InputError, match=rf"table\.csv{message}"):
        rows_of(text)


@given(
    st.dictionaries(st.integers(1, 999), st.floats(1e-9, 1e9), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_what_csv_writes_is_read_back(rows_of, times, delimiter, quoting):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([("tp", "step_time_s", "status"), *((*row, "ok") for row in times.items())])
    assert {row.settings.tp: row.step_time_s for row in rows_of(text.getvalue())} == times


@given(st.integers(0, len(TABLE)), st.text('",;#\n\r\t .-1eo', max_size=4))
def test_a_damaged_table_gives_sane_rows_or_is_refused(rows_of, at, damage):
    try:
        rows = rows_of(TABLE[:at] + damage + TABLE[at:])
    except InputError as error:
        assert "table.csv:" in str(error)
    else:
        assert all(row.step_time_s > 0 for row in rows if row.status == "ok")
