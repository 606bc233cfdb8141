"""Files as people really save them."""

from decimal import Decimal

from tests.harness import ok, refused
from tests.integration.transfers.conftest import after, counts, imported, notes, places

CLEAN = "full_name,zip,fee,born\nZoë,01234,1234.5,1990-12-25\nBo,,7,2001-03-04\n"
ROWS = [
    {"full_name": "Zoë", "zip": "01234", "fee": Decimal("1234.50"), "born": "1990-12-25"},
    {"full_name": "Bo", "zip": None, "fee": 7, "born": "2001-03-04"},
]


def test_a_file_as_people_save_it_gives_the_clean_result(people):
    bot = people.bot()
    for data in (
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace(",7,", ",\uff17,"),
        CLEAN.replace(",", " | "),
        CLEAN.replace("\n", ",,\n\n,,,,,\n"),
        'Members, as of "May\n\n' + CLEAN,
        "Members\nfee,in euros\n,,,\n" + CLEAN + CLEAN.splitlines()[0],
        "sep=;\nFull Name;ZIP;Fee;Born\nZoë;01234;1.234,50 €;25.12.1990\nBo;;7;4.3.2001",
        '"fullName","zip","fee","born"\n"Zoë","01234","$1,234.50","12/25/1990"\n"Bo","","7","3/4/2001"',
        ',born,fee,zip,full_name\n,25 Dec 1990,1 234.5,="01234", "Zoë" \n,"March 4th, 2001",7.0,,Bo',
    ):
        assert after(bot.import_records("member", data)) == ROWS, data
    assert places(bot.import_records("member", CLEAN + "Total,,1241.5,")) == [(4, None, "Total")]
    assert "NaN in fee" in notes(bot.import_records("member", CLEAN + "Total,,,\nCy,,NaN,"))
    mapping = '{"Name": "full_name", "": null, "Remark": null}'
    data = ",Name,zip,fee,born,Remark\n0,Zoë,01234,1234.5,1990-12-25,x\n1,Bo,,7,2001-03-04,y"
    assert after(bot.import_records("member", data, column_map=mapping)) == ROWS


def read(bot, column, texts, separator="\t", **named):
    """What a column of these texts would hold, or the message of its first problem."""
    lines = [f'x{separator}"{text}"' for text in texts]
    reply = bot.import_records("sample", "\n".join([f"label{separator}{column}", *lines]), **named)
    return [row[column] for row in after(reply)] if reply["ok"] else reply["problems"][0]["message"]


def test_numbers(db):
    db.create("CREATE TABLE sample (label text, n numeric, price numeric(8, 2), whole bigint, cash money)")
    bot = db.bot()
    for column, texts, separator, values in (
        ("n", ["(12.5)", "\u22123", "4-", "1e3", ".5"], ",", "-12.5 -3 -4 1000 .5"),
        ("n", ["1'234.5", "12,34,567.5"], ",", "1234.5 1234567.5"),
        ("n", ["1.234", "2,5", "1.000.000"], ";", "1234 2.5 1000000"),
        ("n", ["1,234", "2.5"], "\t", "1234 2.5"),
        ("n", ["1.234"], ",", "1.234"),
        ("n", ["0,125", "1,250"], ",", ".125 1.25"),
        ("whole", ["1,234", "7.0", "9007199254740995"], ",", "1234 7 9007199254740995"),
        ("whole", ["1.234"], ";", "1234"),
    ):
        assert read(bot, column, texts, separator) == list(map(Decimal, values.split()))
    for column, texts, separator, cause in (
        ("n", ["1,234"], ",", "decimal_mark"),
        ("n", ["1.234"], ";", "decimal_mark"),
        ("n", ["1.234", "2,5"], ",", "decimal_mark"),
        ("n", ["1,234", "2,5", "2.5"], "\t", "decimal_mark"),
        ("price", ["1.234"], "\t", "decimal_mark"),
        ("n", ["15%"], ",", "percentage"),
        ("n", ["1,23,4"], ",", "not a number"),
        ("n", ["1$2"], ",", "not a number"),
        ("whole", ["1.23457E+12"], ",", "digits may be lost"),
    ):
        assert cause in read(bot, column, texts, separator), texts
    assert read(bot, "n", ["1,234"], decimal_mark=",") == [Decimal("1.234")]
    assert read(bot, "n", ["1,234"], decimal_mark=".") == [1234]
    assert "decimal_mark" in read(bot, "n", ["2,5"], decimal_mark=".")
    assert read(bot, "cash", ["6,50"]) == ["$6.50"]
    assert after(bot.import_records("sample", "n;price\n1.234;2,5"))[0]["n"] == 1234
    rounded = bot.import_records("sample", "price\n0.125")
    assert after(rounded)[0]["price"] == Decimal("0.13") and "price were rounded" in notes(rounded)


def test_dates(db):
    db.create("CREATE TABLE sample (label text, day date, at timestamp, moment timestamptz, days date[], t time)")
    bot = db.bot(agent='settings = { timezone = "UTC" }')
    spellings = ["2027/4/3", "20270403", "3-Apr-27", "Sat, 3 April 2027", "Apr. 3, 2027", "2027-04-03T00:00:00"]
    assert read(bot, "day", [*spellings, "2027年4月3日", "03.04.2027"]) == ["2027-04-03"] * 8
    assert read(bot, "day", ["03/04/2027", "13/04/2027"]) == ["2027-04-03", "2027-04-13"]
    assert read(bot, "day", ["03/04/2027", "04/13/2027", "2027-01-02"]) == ["2027-03-04", "2027-04-13", "2027-01-02"]
    assert read(bot, "day", ["03/04/27"], date_order="MDY") == ["2027-03-04"]
    assert read(bot, "at", ["4/13/2027 2:30 PM", "2027-04-13T14:30:00Z"]) == ["2027-04-13T14:30:00"] * 2
    assert read(bot, "moment", ["13.04.2027 16:30+02:00"]) == ["2027-04-13T14:30:00+00:00"]
    for column, texts, cause in (
        ("day", ["13/04/2027", "04/13/2027"], "different orders"),
        ("day", ["25/12/26"], "date_order to DMY or YMD"),
        ("day", ["46480"], "format the cell as a date"),
        ("day", ["today"], "not a date"),
        ("day", ["2027-04-03 10:00"], "time of day"),
        ("at", ["2027-04-03 10:00+02"], "no time zone"),
        ("days", ["{03/04/2027}"], "2027-03-25"),
        ("t", ["now"], "14:30"),
    ):
        assert cause in read(bot, column, texts), texts
    assert "no such day" in read(bot, "day", ["13/04/2027"], date_order="MDY")
    ambiguous = bot.import_records("sample", "day\n01/01/2027\n03/04/2027\n05/06/2027")
    assert places(ambiguous) == [(3, "day", "03/04/2027")]
    assert "date_order to DMY or MDY" in ambiguous["error"]["message"]
    assert "1970 to 2069" in notes(bot.import_records("sample", "day\n3-Apr-55"))


def test_an_export_imports_to_the_same_values_of_every_type(db):
    db.create(
        r"""CREATE SCHEMA closed; CREATE TYPE closed.mood AS ENUM ('na', '-'); CREATE TYPE pair AS (a int, b text);
            CREATE TABLE odd (
                line int PRIMARY KEY, "a""b" text, t char(4), given json, existing jsonb, tags text[], raw bytea,
                f float8, flag boolean, span interval, at timestamptz, day date, mood closed.mood, p pair, bits bit(3),
                during daterange, spot point, cash money);
            INSERT INTO odd VALUES
                (-1, E' =a,"b"\r\n\\\\ (c)'' ', '-x', '{"z":1,  "a":2}', 'null', '{"b,c",NULL}', '\x00ff', 0.1, true,
                 '-1 month', '2027-04-03 10:00:00.123456+02', '0044-03-15 BC', 'na', (1, 'x y'), '101',
                 '[2027-01-01,2027-02-01)', '(1,2)', -1234.5),
                (2, '', '', '"text"', '-5', '{}', '', '-Infinity', false, '1 day', 'infinity', NULL, '-', (NULL, NULL),
                 NULL, 'empty', NULL, 0);
            INSERT INTO odd (line, "a""b", f) VALUES (3, '''+49', 1e-300), (4, NULL, 1.5e300), (5, 'NULL', 'NaN')"""
    )
    bot, before = db.bot(), db.contents()
    data = ok(bot.fetch_export(ok(bot.export_csv("TABLE odd"))["export_id"]))["csv"]
    assert counts(bot.import_records("odd", data)) == (0, 0, 5)
    db.execute("DELETE FROM odd")
    assert counts(imported(bot, "odd", data)) == (5, 0, 0) and db.contents() == before
    db.execute("DELETE FROM odd; INSERT INTO odd (line, f) VALUES (-1, 0), (2, 0), (3, 0), (4, 0), (5, 0)")
    assert counts(imported(bot, "odd", data)) == (0, 5, 0) and db.contents() == before
    assert "too long" in refused(bot.import_records("odd", "line,t\n2,abcde"), "invalid_argument")["message"]


def test_times_and_intervals(db):
    db.create(
        """CREATE TABLE sample (label text, t time, zoned timetz, span interval, ts time[], spans interval[],
                                days date[], stay daterange, during tsrange)"""
    )
    bot = db.bot(agent='settings = { timezone = "UTC" }')
    assert read(bot, "t", ["9:00", "9 AM", "09:00:00,0", "0900"]) == ["09:00:00"] * 4
    assert read(bot, "zoned", ["09:00+02"]) == ["09:00:00+02"]
    spans = ["1,5 hours", "1.5h", "1h30m", "1 hour, 30 minutes", "1 hour and 30 min", "1:30", "PT1H30M", "@ 90 mins"]
    assert read(bot, "span", spans) == ["01:30:00"] * 8
    assert read(bot, "span", ["-1 days +02:00:00", "2 days ago"]) == ["-1 days +02:00:00", "-2 days"]
    assert read(bot, "span", ["1,500 hours"], decimal_mark=",") == ["01:30:00"]
    assert read(bot, "stay", ["[2027-01-01,)"]) == ["[2027-01-01,)"]
    for column, text, cause in (
        ("t", "09:00+02", "no time zone"),
        ("t", "09:00 CET", "no time zone"),
        ("t", "2027-04-03 09:00", "no date"),
        ("t", "10:30.5", "14:30"),
        ("zoned", "2027-04-03 09:00+02", "no date"),
        ("ts", "{09:00+02}", "no time zone"),
        ("span", "1,500 hours", "decimal_mark"),
        ("span", "90", "its unit"),
        ("span", "1h30", "its unit"),
        ("span", "1-2 days", "its unit"),
        ("span", "1 000 hours", "its unit"),
        ("spans", '{""1,5 hours""}', "its unit"),
        ("days", "{2027-04-03 10:00}", "time of day"),
        ("stay", "[2027-04-03 10:00,2027-04-05)", "time of day"),
        ("during", "[2027-04-03 10:00+02,)", "no time zone"),
    ):
        assert cause in read(bot, column, [text]), text


def test_backslashes_are_read_as_escapes_only_where_the_whole_file_says_so(db):
    db.create("CREATE TABLE note (id int, body text, tag text)")
    bot = db.bot()

    def bodies(*lines):
        reply = bot.import_records("note", "\n".join(['Notes, 5" wide', "id,body,tag", *lines]))
        return [row["body"] for row in after(reply)], notes(reply)

    found, said = bodies(r'1,"say \"hi\"",', r'2,"a\",b",', r'3,"C:\\temp\\",', r"4,\N,\N", '5,"two\\\nlines",x')
    assert found == ['say "hi"', 'a",b', "C:\\temp\\", None, "two\nlines"] and "MySQL" in said
    found, said = bodies(r'1,"C:\temp\",', r'2,"\N",', r'3,"{""a"": ""x\""y""}",', r"4,a\\b,")
    assert found == ["C:\\temp\\", r"\N", r'{"a": "x\"y"}', r"a\\b"] and "ackslash" not in said
    found, said = bodies(r"1,\N,", r'2,"a\\b",')
    assert found == [None, r"a\\b"] and "Other backslashes were kept" in said
    for line in (r'1,"say \"hi\"",', r'1,"a\",b",', r'1,"5\"",'):
        mixed = bot.import_records("note", f'id,body,tag\n{line}\n2,"5"" nail",')
        assert "backslash" in refused(mixed, "invalid_argument")["message"], line


def test_one_column_keeps_a_value_that_equals_its_heading_and_a_shortened_number_is_noted(db):
    db.create("CREATE TABLE word (name text)")
    reply = db.bot().import_records("word", "name\nage\nname\n4.00638E+12")
    assert [row["name"] for row in after(reply)] == ["age", "name", "4.00638E+12"]
    assert "4.00638E+12 in name looks like a number whose last digits" in notes(reply)
