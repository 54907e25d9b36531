"""Numbers and dates in their many spellings."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from trainer.base.errors import InputError


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "+2", "-.5", "1e3", " 7 "], [1.5, 2, -0.5, 1000, 7]),
        (["1,5", "1,234", "1,5E+03"], [1.5, 1.234, 1500]),
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1 234,5", "1\u202f000", "1'000"], [1234.5, 1000, 1000]),
        (["\u22124.5", "(3.5)", "2.5-"], [-4.5, -3.5, -2.5]),
        (["2.5-", "1"], [-2.5, 1]),
        (["$1,200.50", "-$3", "($4)", "5"], [1200.5, -3, -4, 5]),
        (["12%", "0", "7.5 %"], [0.12, 0, 0.075]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (['="007"', "'12"], [7, 12]),
        (["1", "", "NA", "n/a", "NaN", "null", "-", "?", "#DIV/0!", "inf"], [1] + [np.nan] * 9),
    ],
)
def test_numbers(column, cells, expected):
    assert column(cells).kind == "number"
    np.testing.assert_allclose(column(cells).numbers(), expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "5,678"], r"'value', row 2: '1,234' may be a fraction or thousands.*--decimal"),
        (["1.5", "2.5", "3,5"], r"'value', row 4: '3,5' has another decimal mark"),
        (["1", "2", "<5", "4"], r"'value', row 4: '<5' is not a number.*--missing '<5'.*--text value"),
        (["1", "2", '"it\'s\n$(x)"'], r"""--missing 'it'"'"'s \$\(x\)'[^\n]*$"""),
        (["1.5"] * 5000 + ["oops"], "row 5002: 'oops'"),
        (["5%", "6%", "0.07"], "'0.07' has another unit"),
        (["$5", "$6", "€7"], "'€7' has another unit"),
    ],
)
def test_unclear_numbers_name_the_column_and_the_cure(column, cells, message):
    assert column(cells).kind == "number"
    with pytest.raises(InputError, match=message):
        column(cells).numbers()


def test_settings_resolve_them(column):
    assert column(["1,234"], decimal=",").numbers() == [1.234]
    assert column(["1,234"], decimal=".").numbers() == [1234]
    assert column(["1.234"], decimal=",").numbers() == [1234]
    assert np.isnan(column(["1", "<5"], missing=["<5"]).numbers()[1])
    assert np.isnan(column(["1,5", "-200,0"], missing=["-200"]).numbers()[1])
    assert column(["1", "2", "5more"], text=["VALUE"]).kind == "text"


def test_other_columns_settle_the_decimal_mark(table):
    found = table("a;b\n1.234;0,5\n")
    assert found["a"].numbers() == [1234] and "read as thousands" in found.notes[0]
    assert table("a;b\n1.234;0.5\n")["a"].numbers() == [1.234]
    assert table("a;b\n" + "7;0,5\n" * 2000 + "1.234;1\n")["a"].numbers()[-1] == 1234
    with pytest.raises(InputError, match="--decimal"):
        table("a;b\n1.234;5\n")["a"].numbers()


def test_codes_among_numbers_are_text_with_a_note(table):
    found = table("ticket,n\n" + "".join(f"{'PC' * (n % 3 == 0)}{n},1\n" for n in range(30)))
    assert found["ticket"].kind == "text"
    assert "'PC0'" in found.notes[0]


@pytest.mark.parametrize("cells", [["1.2.3", "1.10.2"], ["None", "-", "May"], ["12 kg", "13 kg"], ["A-1", "B-2"]])
def test_text_stays_text(column, cells):
    assert column(cells).kind == "text"
    assert not column(cells).missing().any()


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d/%m/%y", "%m/%d/%y"),
        *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%A, %d %B %Y", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M%S", "%Y%m", "%Y"),
        *("%Y-%m", "%m/%Y", "%b %Y", "%b-%y", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M+08:00"),
        *("%d/%m/%Y %H.%M.%S", "%m/%d/%Y %I:%M %p", "%a, %d %b %Y %H:%M:%S GMT", "%Y%m%dT%H%M%S"),
    ],
)
def test_dates(column, spelling):
    cells = [(datetime(2021, 3, 4) + timedelta(hours=60 * n, seconds=61 * n)).strftime(spelling) for n in range(20)]
    expected = [datetime.strptime(cell, spelling) for cell in cells]
    assert column(cells).times().tolist() == expected


@pytest.mark.parametrize("cell", ["44259.5", "1614859200", "1614859200000", "March 4th, 2021 12 pm"])
def test_spreadsheet_days_and_unix_times(column, cell):
    assert column([cell, ""]).times().tolist() == [datetime(2021, 3, 4, 12), None]


def test_unclear_dates_name_the_column_and_the_cure(column):
    cells = ["03/04/2021", "05/04/2021"]
    with pytest.raises(InputError, match=r"'value', row 2.*--date-order dmy.*--date-order mdy"):
        column(cells).times()
    assert column(cells, date_order="dmy").times().tolist()[0] == datetime(2021, 4, 3)
    assert column(cells, date_order="mdy").times().tolist()[0] == datetime(2021, 3, 4)
    with pytest.raises(InputError, match="--date-order ymd"):
        column(["21-03-04", "21-03-05"]).times()


@pytest.mark.parametrize("cells", [["13/01/2021", "01/14/2021"], ["2021-02-28", "2021-02-30"], ["202112", "202113"]])
def test_impossible_dates(column, cells):
    with pytest.raises(InputError, match="is not a date"):
        column(cells).times()


def test_summer_time_leaves_no_gap(column):
    times = column(["2021-03-28T01:00+01:00", "2021-03-28T03:00+02:00"]).times()
    assert times.tolist() == [datetime(2021, 3, 28, 1), datetime(2021, 3, 28, 2)]


def test_times_from_several_columns(table):
    found = table("year,month,name,day,hour,date,at\n2021,3,Mar,4,24,20210304,6:30 PM\n2021,,,4,1,,\n")
    assert found.times(["year", "month", "day", "hour"]).tolist() == [datetime(2021, 3, 5), None]
    assert found.times(["year", "name"]).tolist() == [datetime(2021, 3, 1), None]
    assert found.times(["date", "at"]).tolist() == [datetime(2021, 3, 4, 18, 30), None]
    with pytest.raises(InputError, match="do not make a time"):
        found.times(["year", "hour", "day"])
