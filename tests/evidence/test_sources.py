"""Looking values up in a source."""

import random
import unicodedata
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pytest

from jsonrail import ConfigError
from jsonrail._sources import MAX_SOURCE_LENGTH, Source, read_dates, read_datetimes, read_numbers, read_times
from jsonrail._sources._numbers import scan_numbers
from jsonrail._sources._tokens import Tokens


def found(text, value):
    return [text[start:end] for start, end in Source(text).find(value)]


@pytest.mark.parametrize(
    ("text", "value", "passages"),
    [
        ("Acme Ltd, ACME LTD", "acme ltd", ["Acme Ltd", "ACME LTD"]),
        ("a\r\n12 High\r\n  Street\r\nb", "12 High Street", ["12 High\r\n  Street"]),
        ("👩‍👩‍👧 🎉 Ana 👍🏽", "ana", ["Ana"]),
        ("我在北京\n大学读书", "北京大学", ["北京\n大学"]),
        ("我用iPhone手机", "iphone", ["iPhone"]),
        ("서울에서 만나요", unicodedata.normalize("NFD", "서울"), ["서울"]),
        ("ｶﾞｲﾄﾞを読む", "ガイド", ["ｶﾞｲﾄﾞ"]),
        ("the oﬃce ﬂoor", "Office floor", ["oﬃce ﬂoor"]),
        ("un cafe\u0301 noir", "CAFÉ", ["cafe\u0301"]),
        ("Große Straße 5", "GROSSE STRASSE", ["Große Straße"]),
        ("İSTANBUL", "istanbul", ["İSTANBUL"]),
        ("“O’Neil” — yes…", '"O\'Neil" -- yes...', ["“O’Neil” — yes…"]),
        ("\ufeffinter\xadnational\u200b law", "international law", ["inter\xadnational\u200b law"]),
        ("ＡＢＣ　１２．５", "abc 12.5", ["ＡＢＣ　１２．５"]),
        ("TOTAL RM9.50", "9.50", ["9.50"]),
        ("SS21/39,47400 PJ", "SS21/39, 47400", ["SS21/39,47400"]),
        ("nails,3,250", "250", ["250"]),
        ("nails 2 150 300", "150", ["150"]),
        ("call +48 123 456 789", "123 456 789", ["123 456 789"]),
        ("a (b) [c].*", "(b) [c].*", ["(b) [c].*"]),
        ("Ann's l'eau", "Ann", ["Ann"]),
        ("Ann's l'eau", "eau", ["eau"]),
        ("_Dune_", "dune", ["Dune"]),
        ("by Northwind Manufac-\nturing Ltd", "Northwind Manufacturing", ["Northwind Manufac-\nturing"]),
        (
            "MANUFAC-\r\nTURING and Smith-\nJones",
            "Manufacturing and Smith-Jones",
            ["MANUFAC-\r\nTURING and Smith-\nJones"],
        ),
        ("a well-\nknown inter\xad\nface", "well-known interface", ["well-\nknown inter\xad\nface"]),
        ("&lt;1&gt; Brook &amp; S&#246;hne&nbsp;AG.", "Brook & Söhne AG", ["Brook &amp; S&#246;hne&nbsp;AG"]),
        ("Brook &amp; Sons", "Brook &amp; Sons", ["Brook &amp; Sons"]),
        ("Brook & Sons", "Brook and Sons", ["Brook & Sons"]),
        (r"see file\_name \(new\)", "file_name (new)", [r"file\_name \(new\)"]),
        ("**Ada** <b>Lind</b>, 12 High<br>Street", "Ada Lind 12 High Street", ["Ada** <b>Lind</b>, 12 High<br>Street"]),
        ("> by Ada\n> Lind", "Ada Lind", ["Ada\n> Lind"]),
        ("اسمه سَمِير أَحمَد", "سمير احمد", ["سَمِير أَحمَد"]),
        ("שָׁלוֹם לכם", "שלום", ["שָׁלוֹם"]),
        ("سمير ومحمود", "محمود", ["محمود"]),
        ("גר בירושלים", "ירושלים", ["ירושלים"]),
        ("cut \ud83d off two", "off", ["off"]),
        ("Acme™ Manufac\ufffeturing", "Acme Manufacturing", ["Acme™ Manufac\ufffeturing"]),
        ("Hinge, brass", "hinge brass", ["Hinge, brass"]),
        ("Acme, Inc. and Acme Inc", "Acme Inc.", ["Acme, Inc.", "Acme Inc"]),
        ("J.P. Green, L.L.C.", "JP Green LLC", ["J.P. Green, L.L.C"]),
        ("Suite 200\n12 Main St", "Suite 200, 12 Main St", ["Suite 200\n12 Main St"]),
        ("IBAN GB29 NWBK 6016 1331", "GB29NWBK60161331", ["GB29 NWBK 6016 1331"]),
        ("call (212) 555-0100", "212 555 0100", ["212) 555-0100"]),
        ("open 9:00-17:00", "9:00", ["9:00"]),
        ("ada@example.org.", "example.org", ["example.org"]),
        ("OSLO, Oslo, us, US", "US", ["US"]),
        ("Name: ______", "___", ["___", "___"]),
    ],
)
def test_a_passage_is_found_in_any_form(text, value, passages):
    assert found(text, value) == passages


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("concatenate", "cat"),
        ("cafe\u0301", "cafe"),
        ("Привет", "вет"),
        ("किताब", "कि"),
        ("AB123", "123"),
        ("AB123", "AB"),
        ("12B", "12"),
        ("user_name", "name"),
        ("19.50", "9.50"),
        ("19.50", "19"),
        ("1,250", "250"),
        ("1,250", "1"),
        ("don't stop", "don"),
        ("don’t stop", "t stop"),
        ("O'Brien", "Brien"),
        ("not able", "notable"),
        ("👍🏽", "👍"),
        ("Manufac-\nturing", "turing"),
        ("ada.lind@example.org", "lind@example.org"),
        ("ada+lind@example.org", "lind@example.org"),
        ("ada@example.co.uk", "ada@example.co"),
        ("https://example.org/a/b", "https://example.org/a"),
        ("INV-2024-001", "INV-2024"),
        ("it is -5", "5"),
        ("it is 5", "-5"),
        ("grade A", "A-"),
        ("pages 3-5", "35"),
        ("pages 3-5", "3/5"),
        ("11/2/2024", "1/12/2024"),
        ("12345,67", "1234567"),
        ("C#", "C%"),
        ("Write to us", "US"),
        ("It broke", "IT"),
        ("Write to us.", "U.S."),
        ("12-14 High Street", "14 High Street"),
        ("CHF 1'234", "234"),
        ("1 234 567", "234 567"),
        ("1\xa0234\xa0567 €", "1 234"),
        ("at 10:30", "30"),
        ("at 10:30", "10"),
        ("a b", ""),
        ("a b", " "),
        ("", "a"),
    ],
)
def test_a_part_of_a_word_is_no_passage(text, value):
    assert found(text, value) == []


def test_the_index_agrees_with_a_plain_search_on_a_text_that_repeats_itself():
    rng = random.Random(0)
    words = rng.choices("ab", k=3000)
    source = Source(" ".join(words))
    for length in range(1, 20):
        wanted = rng.choices("ab", k=length)
        starts = [2 * index for index in range(len(words)) if words[index : index + length] == wanted]
        assert [span.start for span in source.find(" ".join(wanted))] == starts


def test_the_spelling_is_the_closest_that_the_source_has():
    source = Source("NEW YORK, New\nYork and new york")
    assert source.spellings("new york")[0] == "new york"
    assert source.spellings("New York")[0] == "New\nYork"
    assert source.spellings("new York")[0] == "NEW YORK"
    assert source.spellings("Newark") == []


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Brook &amp; Sons", "Brook & Sons"),
        ("Manufac-\nturing", "Manufacturing"),
        ("Smith-\nJones", "Smith-Jones"),
        ("**Ada** Lind", "Ada Lind"),
        ("the oﬃce", "office"),
        ("seven (7) years", "7 years"),
    ],
)
def test_a_spelling_has_none_of_the_marks_of_printing(text, value):
    assert Source(text).spellings(value) == [value]


@pytest.mark.parametrize(
    ("text", "value", "passage"),
    [
        ("pay $1,234.50.", 1234.5, "1,234.50"),
        ("1.234,50 €", Decimal("1234.5"), "1.234,50"),
        ("1\u202f234,50 €", 1234.5, "1\u202f234,50"),
        ("CHF 1'234.50", 1234.5, "1'234.50"),
        ("₹1,23,456", 123456, "1,23,456"),
        ("RM9.00", 9, "9.00"),
        ("about .5 of it", 0.5, ".5"),
        ("it is −5 °C", -5, "−5"),
        ("a loss of -$5.20", -5.2, "-$5.20"),
        ("net (5.20)", -5.2, "5.20"),
        ("pages 3-5", 5, "5"),
        ("1.5e-3 m", 0.0015, "1.5e-3"),
        ("up 15%", 15, "15"),
        ("up 15%", 0.15, "15%"),
        ("$2.5 million", 2_500_000, "2.5 million"),
        ("80k a year", 80_000, "80k"),
        ("5 miles", 5, "5"),
        ("nails,3,19.99", 19.99, "19.99"),
        ("nails 3 250.00", 250, "250.00"),
        ("nails 3 250.00", 3, "3"),
        ("3万5千元", 35_000, "3万5千"),
        ("Buy:\n-5 apples", 5, "-5"),
        ("5千克", 5, "5"),
        ("1 1/2 cups", 1.5, "1 1/2"),
        ("2½ cups", 2.5, "2½"),
        ("Twenty-one guests", 21, "Twenty-one"),
        ("one hundred and five", 105, "one hundred and five"),
        ("the third floor", 3, "third"),
        ("ich habe dreiundzwanzig Äpfel", 23, "dreiundzwanzig"),
        ("共三百二十五元", 325, "三百二十五"),
        ("两万零五", 20_005, "两万零五"),
        ("价格3.5万元", 35_000, "3.5万"),
        ("٤٢ كتاب", 42, "٤٢"),
        ("a loss of ($1.2 million)", -1_200_000, "1.2 million"),
        ("net (USD 1,200) and (35.00 €)", -35, "35.00"),
        ("growth (3.5%)", -3.5, "3.5"),
        ("balance 120.00 CR", -120, "120.00"),
        ("利益 △1,200", -1200, "1,200"),
        ("１，２３４円", 1234, "１，２３４"),
        ("a $1.2-million deal", 1_200_000, "1.2-million"),
        ("3万4000円", 34_000, "3万4000"),
        ("1億2,000万円", 120_000_000, "1億2,000万"),
        ("20万亿元", 20 * 10**12, "20万亿"),
        ("1억 2천만 원", 120_000_000, "1억 2천만"),
        ("2 hundred thousand", 200_000, "2 hundred thousand"),
        ("1,5 млн руб", 1_500_000, "1,5 млн"),
        ("$3\nmillion", 3_000_000, "3\nmillion"),
        ("1&nbsp;234,50&nbsp;€", 1234.5, "1&nbsp;234,50"),
        ("1.234 and 12,50", 1234, "1.234"),
        (",".join(map(str, range(200))), 150, "150"),
        (
            "id 123456789012345678901234567890123",
            123456789012345678901234567890123,
            "123456789012345678901234567890123",
        ),
    ],
)
def test_a_number_is_found_in_its_ordinary_spellings(text, value, passage):
    assert found(text, value) == [passage]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1,234", 234),
        ("1,234", 1),
        ("19.50", 9.5),
        ("19.50", 19),
        ("19.50", 50),
        ("0.125", 125),
        ("5 000 km", 5),
        ("it is -5", 5),
        ("pages 3-5", -5),
        ("2.5 million", 2.5),
        ("2.5 million", 1_000_000),
        ("twenty-one", 20),
        ("version 1.2.3", 1.2),
        ("the sum is due at once", 11),
        ("5", float("nan")),
        ("20万亿", 200_000),
        ("20万亿", 10**8),
        ("3万4000", 4000),
        ("3万4000", 30_000),
        ("2 hundred thousand", 200),
        ("1,234 and 12.50", 1.234),
        ("1.234 and 1,234,567", 1234),
    ],
)
def test_a_part_of_a_number_is_not_found(text, value):
    assert found(text, value) == []


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("Loss $(2.5) million", [-2_500_000, 2_500_000]),
        ("($2.5) bn", [-2_500_000_000, 2_500_000_000]),
        ("(3.5)%", [-3.5, -0.035, 0.035, 3.5]),
        ("Net loss ($1,234.50)", [-1234.5, 1234.5]),
        ("Saldo 1.234,50-", [-1234.5, 1234.5]),
        ("$2-3 million", [2_000_000, 3_000_000]),
        ("$2.5 to $3 million", [2_500_000, 3_000_000]),
        ("between 2 and 3 million", [2_000_000, 3_000_000]),
        ("Item 2 - 3 million", [2, 2_000_000, 3_000_000]),
        ("from 500 to 2 million", [500, 2_000_000]),
        ("80-90k", [80, 90, 80_000, 90_000]),
        ("half a million", [500_000]),
        ("three quarters of a billion", [750_000_000]),
        ("two and a half million", [2_500_000]),
        ("2 and a half hours", [2.5]),
        ("a million and a half", [1_500_000]),
        ("half a dozen", [6]),
        ("two dozen", [2, 12, 24]),
        ("the third quarter and three quarters", [3]),
        ("1 1/2 cups", [1.5]),
        ("2½ million", [2_500_000]),
        ("rated 4/5", [0.8, 4, 5]),
        ("minus five", [-5]),
        ("Minus 5 degrees", [-5]),
        ("minus two and a half", [-2.5]),
        ("ten minus five", [-5, 5, 10]),
        ("plus or minus 5", [-5, 5]),
        ("the price minus $5", [-5, 5]),
        ("at 10:30:15", []),
        ("at 10:00", [10]),
        ("won 3:1", [1, 3]),
    ],
)
def test_a_number_of_several_parts_is_read_as_a_whole(text, readings):
    assert sorted({float(value) for value, _ in scan_numbers(Tokens(text))}) == readings


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("3:30-5:00 pm", time(15, 30)),
        ("11:30 to 1 p.m.", time(11, 30)),
        ("between 3:30 and 5pm", time(15, 30)),
        ("10-2 am", time(22)),
        ("9-9 pm", time(9)),
        ("12:15-12:45 am", time(0, 15)),
    ],
)
def test_the_end_of_a_range_tells_the_half_of_the_day_of_its_start(text, start):
    assert read_times(text)[:-1] == [start]


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-05", "05/03/2024", "3/5/24", "5.3.2024", "5. 3. 2024", "20240305", "5 March 2024", "05-MAR-24",
        "March 5th, 2024", "Mar. 5 2024", "5th of March, 2024", "5. März 2024", "5 de marzo de 2024", "5 марта 2024",
        "2024年3月5日", "5\r\nMarch 2024", "March 3–5, 2024", "2024 Mar 5", "05MAR2024",
        "March fifth, 2024", "fifth of March 2024", "二〇二四年三月五日", "5. března 2024", "٥\u200f/٣\u200f/٢٠٢٤",
        "5&nbsp;March&nbsp;2024",
    ],
)  # fmt: skip
def test_a_date_is_found_in_its_ordinary_spellings(spelling):
    text = f"Room 12 booked {spelling}, thanks."
    assert found(text, date(2024, 3, 5)) == [spelling]
    assert found(text, date(2024, 3, 6)) == []


@pytest.mark.parametrize("text", ["15 March 2024", "March 2024", "5 March", "15/03/2024", "10.5.3.24"])
def test_another_date_or_a_part_of_one_is_not_found(text):
    assert found(text, date(2024, 3, 5)) == []


@pytest.mark.parametrize("spelling", ["15:30", "15:30:00", "3:30 PM", "3.30pm", "3:30", "15h30", "15.30 Uhr", "3点半"])
def test_a_time_is_found_in_its_ordinary_spellings(spelling):
    assert found(f"from {spelling} on", time(15, 30)) == [spelling]


@pytest.mark.parametrize(
    ("text", "dates"),
    [
        ("Room 12 March 15, 2024", [date(2024, 3, 15)]),
        ("May 5 2024, May 6 2024", [date(2024, 5, 5), date(2024, 5, 6)]),
        ("2024/02/24 - 5 March 2024", [date(2024, 2, 24), date(2024, 3, 5)]),
        ("1 May 2024-3 June 2024", [date(2024, 5, 1), date(2024, 6, 3)]),
    ],
)
def test_a_number_beside_a_date_is_no_part_of_it(text, dates):
    assert read_dates(text) == dates


def test_a_datetime_needs_its_date_and_its_time():
    text = "On 5 March 2024 from 3 pm to 17:00. Sent 2024-03-01T09:15:00+02:00."
    assert found(text, datetime(2024, 3, 5, 15)) == ["5 March 2024 from 3 pm"]
    assert found(text, datetime(2024, 3, 5, 17, tzinfo=UTC)) == ["5 March 2024 from 3 pm to 17:00"]
    assert found(text, datetime(2024, 3, 5)) == ["5 March 2024"]
    assert found(text, datetime(2024, 3, 5, 3)) == []
    assert found(text, datetime(2024, 3, 1, 7, 15, tzinfo=UTC)) == ["2024-03-01T09:15:00+02:00"]
    assert found(text, datetime(2024, 3, 1, 9, 15)) == ["2024-03-01T09:15:00+02:00"]
    assert found(text, datetime(2024, 3, 1, 9, 15, tzinfo=UTC)) == []


def test_the_other_dates_of_a_text_settle_the_order_of_day_and_month():
    first, second = date(2024, 2, 1), date(2024, 1, 2)
    for others, readings in {
        "": [first, second],
        "25/02/2024": [first],
        "02/25/24": [second],
        "25/02/2024 02/25/2024": [first, second],
        "2024/02/25 and version 1.13.24": [first, second],
    }.items():
        assert [day for day in (first, second) if found(f"Issued 01/02/2024, {others}", day)] == readings


@pytest.mark.parametrize(
    ("time_of_day", "hours_in_utc"),
    [
        ("3:00 pm EST", [20]),
        ("15:00 (CET)", [14]),
        ("3pm ET", [19, 20]),
        ("3 pm Tokyo time", []),
        ("3 pm AWST", []),
        ("3 pm", [15]),
    ],
)
def test_a_named_zone_tells_the_instant(time_of_day, hours_in_utc):
    text = f"On 5 March 2024 at {time_of_day}."
    assert [hour for hour in range(24) if found(text, datetime(2024, 3, 5, hour, tzinfo=UTC))] == hours_in_utc
    assert found(text, datetime(2024, 3, 5, 15))


def test_a_time_that_is_joined_to_its_date_belongs_to_no_other():
    assert [
        moment.month for moment in read_datetimes("2024-03-05T10:00:00 and May 1, 2024 at 3pm") if moment.hour == 10
    ] == [3]


@pytest.mark.parametrize(
    ("text", "hour"),
    [("下午3点", 15), ("上午9点", 9), ("3:00 in the morning", 3), ("eight pm", 20), ("six o'clock in the evening", 18)],
)
def test_words_beside_a_time_tell_the_half_of_the_day(text, hour):
    assert read_times(text) == [time(hour)]


@pytest.mark.parametrize(
    ("text", "value"),
    [("MİDNİGHT", time(0)), ("FİVE PM", time(17)), ("5 MİLLİON", 5_000_000), ("3 NİSAN 2024", date(2024, 4, 3))],
)
def test_words_are_read_in_turkish_capitals(text, value):
    assert found(text, value) == [text]


def test_a_short_text_gives_all_its_readings():
    assert read_dates("01/02/2024") == [date(2024, 2, 1), date(2024, 1, 2)]
    assert read_dates("5 January 2026") == [date(2026, 1, 5)]
    assert read_dates("31/02/2024") == []
    assert read_numbers("1.234") == [Decimal("1.234"), 1234]
    assert read_numbers("$1,234.50") == [Decimal("1234.5")]
    assert read_numbers("3 or 4") == []
    assert read_times("12 am") == [time(0)]
    assert read_times("09:00-17:00") == [time(9), time(17)]
    assert read_datetimes("5 Jan 2026 3pm GMT-5") == [datetime(2026, 1, 5, 15, tzinfo=timezone(timedelta(hours=-5)))]


@pytest.mark.parametrize(
    ("value", "passage"),
    [("Kepong Entrepreneurs Park", "KEPONG ENTERPRENUERS PARK"), ("Pinghwei", "PINGHWAI"), ("北京大学院", "北京大学")],
)
def test_the_nearest_passage_is_found(value, passage):
    text = "PINGHWAI TRADING\nNO.2, KEPONG ENTERPRENUERS PARK,\nOFF JALAN KEPONG 在北京大学"
    (start, end), similarity = Source(text).nearest(value)
    assert text[start:end] == passage
    assert 0.8 < similarity < 1


def test_a_long_passage_with_a_slip_is_found():
    words = [f"w{chr(97 + index % 26)}{chr(97 + index // 26)}" for index in range(400)]
    (start, end), similarity = Source(" ".join(words)).nearest(" ".join(words[100:200] + words[201:300]))
    assert (start, end) == (400, 1199)
    assert similarity > 0.99


@pytest.mark.parametrize(
    ("text", "value", "passage"),
    [
        ("on 28/12/2017", "2017-12-28", "28/12/2017"),
        ("on 28/12/2017", "2017-12-29", None),
        ("four guests", "4", "four"),
        ("HARBOUR\nCAFE", "Harbor Cafe", "HARBOUR CAFE"),
        ("HARBOUR\nCAFE", "Oslo", None),
        ("Tea 3.50 Choc cake 40.00", "Chocolate cake", "Choc cake"),
        ("to ada.lind@example.org.", "lind@example.org", "ada.lind@example.org"),
        ("In thousands: 1,234", 1_234_000, "1,234"),
        ("5 milyon lira", 5_000_000, "5"),
        ("5 guests", 50, None),
        ("some day", "Rome", None),
        ("animated movies in the area", "movie_type", None),
        ("Give me the movies nearby", "animated movies", None),
        ("play it on last fm", "lastfm", "last fm"),
        ("signed by Bob Smith", "Robert Smith", "Bob Smith"),
        ("the Bank of the West", "Bank West", "Bank of the West"),
        ("call 555.123.4567", "555-123-4567", "555.123.4567"),
        ("it is 1,234", 234, "1,234"),
        ("a loss of 5.20", -5.2, "5.20"),
        ("it is 1,234", 77, None),
        ("ar 6 Mehefin 2024", date(2024, 6, 6), "6 Mehefin 2024"),
        ("on the 6th of June", date(2024, 6, 6), "6th of June"),
        ("by June 6", date(2024, 6, 6), "June 6"),
        ("01/02/24 and 25/02/24", date(2024, 1, 2), "01/02/24"),
        ("on 7 May 2023", date(2024, 6, 6), None),
        ("5 March 2024, 3 pm EST", datetime(2024, 3, 5, 15, tzinfo=UTC), "5 March 2024, 3 pm EST"),
        ("at 3 pm", time(3), "3 pm"),
        ("at 3 pm", time(4), None),
    ],
)
def test_what_resembles_a_value_that_is_not_found(text, value, passage):
    assert found(text, value) == []
    assert Source(text).resembling(value) == passage


def test_a_count_in_digits_is_printed_in_words():
    assert Source("for Two Years, or two").as_printed("2 years") == "Two Years"


def test_other_dates_are_offered_only_for_a_date_and_only_if_they_are_few():
    days = [f"{day} May 2024" for day in range(1, 7)]
    assert Source("; ".join(days[:5])).other_dates("2024-06-01") == days[:5]
    assert Source("; ".join(days)).other_dates("2024-06-01") == []
    assert Source(days[0]).other_dates("12.50") == []


def test_nothing_is_near_an_unrelated_text():
    assert Source("one two three").nearest("zebra") is None


@pytest.mark.parametrize(
    ("text", "message"), [(b"text", "not bytes"), ("a" * (MAX_SOURCE_LENGTH + 1), "limit")], ids=["bytes", "long"]
)
def test_a_bad_source_is_refused(text, message):
    with pytest.raises(ConfigError, match=message):
        Source(text)
