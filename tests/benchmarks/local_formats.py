"""Dates, times and amounts in ordinary spellings: how many come back right, valid but wrong, or as an error.

python -m tests.benchmarks.local_formats [--model ID ...] [--part tune|report] [--set dates|amounts ...] [--show]
    [--no-second-look]

The sentences and spellings are model-written, and the values are drawn from a seed. The two parts share no sentence.
"""

import argparse
import datetime as dt
import random
import time
from collections import Counter
from decimal import Decimal
from functools import cache
from typing import NamedTuple

import anyio
from pydantic import create_model

from jsonrail import Client, Local, OutputError, Timeouts
from jsonrail.backends._local.decoding.intent._miscopies import PromptValues
from tests.local.driving import together

#: For each part and kind of value: a field that comes first or last beside it, the value's field, and the sentence.
SENTENCES = {
    "tune": {
        "date": [
            ("vendor", "issued", "Luma Print invoice 7781, dated {}. 100 flyers at 0.20 EUR."),
            ("guest", "check_in", "Hi, this is Omar Reyes. I would like a double room from {} for three nights."),
            ("product", "expiry_date", "Oat milk, 1 litre. Best before {}. Keep cool."),
        ],
        "time": [
            ("shop", "opens", "The Corner Bakery opens at {} on weekdays."),
            ("destination", "departure_time", "Your train to Leeds leaves platform 4 at {}."),
        ],
        "datetime": [
            ("title", "starts_at", "Budget review, room 12. The meeting starts on {}."),
            ("patient", "appointment", "Reminder for Lena Fischer: your appointment is {}."),
        ],
        "money": [
            ("vendor", "total", "Invoice from Nordic Tiles. Total due: {}. Thank you for your order."),
            ("payee", "amount", "Please transfer {} to Marta Kowalski by Friday."),
            ("address", "asking_price", "14 Mill Lane, three bedrooms, is on the market at {}."),
            ("charity", "raised", "Thanks to you, River Aid raised {} this spring!"),
            ("claimant", "claim_value", "Claim 2290 by Ivo Marek, water damage, assessed at {}, approved."),
            ("department", "budget", "Marketing has {} to spend next year, says the board."),
        ],
        "count": [
            ("city", "population", "Ravensford is a town of {} people on the river Ald."),
            ("item", "quantity", "We ordered {} steel bolts for the new bridge."),
            ("title", "copies_sold", "The novel Salt Roads has sold {} copies so far."),
        ],
    },
    "report": {
        "date": [
            ("tenant", "lease_start", "The lease between Pine Estates and Aiko Mori begins on {}."),
            ("name", "date_of_birth", "Applicant: Samuel Adeyemi, born {} in Lagos."),
            ("customer", "due", "Dear Ms Patel, payment for order 5521 is due by {}, thank you."),
            ("event", "date", "Join us for the Harbour Jazz Festival on {}! Tickets from 15 dollars."),
        ],
        "time": [
            ("restaurant", "time", "Book a table for four at Casa Verde at {} tonight, please."),
            ("label", "alarm", "Set an alarm called medication for {}."),
            ("museum", "closing_time", "Visitors must leave the Maritime Museum when it closes at {}."),
        ],
        "datetime": [
            ("flight", "departure", "Flight BA212 to Boston departs {} from gate 31."),
            ("recipient", "delivered_at", "Parcel 88-104 was handed to Tom Berg on {}."),
            ("service", "incident_start", "The checkout service went down on {} and was back within the hour."),
        ],
        "money": [
            ("employee", "monthly_salary", "Rosa Lindgren joins us as an analyst on {} a month."),
            ("item", "price", "For sale: oak dining table, seats 8, {} or nearest offer."),
            ("account_holder", "balance", "Statement for Henrik Olsen. Closing balance {}"),
            ("supplier", "grand_total", "Blue River Logistics, bill no. 3307, 4 pallets. Grand total {} incl. VAT."),
        ],
        "count": [
            ("stadium", "attendance", "A crowd of {} watched the final at Elm Park."),
            ("car", "mileage", "The used Volvo V60 has {} km on the clock and two owners."),
        ],
    },
}

#: `strftime` formats. `{day}` and `{hour}` have no leading zero, and `{nth}` is the day as an ordinal.
DATES = [
    "{day} %B %Y", "%B {day}, %Y", "%b {day}, %Y", "{nth} %B %Y", "%B {nth}, %Y", "the {nth} of %B %Y",
    "%A, {day} %B %Y", "%d-%b-%Y", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y-%m-%d",
]  # fmt: skip
TIMES = ["{hour}:%M %p", "{hour}:%M{half}", "{hour}.%M {half}", "{hour}:%M {h}.m.", "%H:%M", "{hour} {half}", "%Hh%M"]
#: A pattern for the amount, its group separator and its decimal mark.
MONEY = [
    ("${}", ",", "."), ("{} USD", ",", "."), ("£{}", ",", "."), ("{} €", ".", ","), ("EUR {}", ".", ","),
    ("{} €", " ", ","), ("CHF {}", "'", "."), ("{} EUR", "", ","), ("${}", "", "."),
]  # fmt: skip
GROUP_SEPARATORS = [",", ",", " ", "."]
#: How many cases of each kind a set has in the part "report". The part "tune" has half as many.
SETS = {"dates": {"date": 52, "time": 35, "datetime": 33}, "amounts": {"money": 90, "count": 30}}


class Case(NamedTuple):
    text: str
    output: type
    field: str
    value: object


def spelled(moment, spelling):
    suffix = "th" if 11 <= moment.day <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(moment.day % 10, "th")
    half = "am" if moment.hour < 12 else "pm"
    parts = {"day": moment.day, "nth": f"{moment.day}{suffix}", "hour": moment.hour % 12 or 12}
    return moment.strftime(spelling.format(**parts, half=half, h=half[0]))


def draw_moment(kind, index, pick):
    """A date, a time or a datetime, and its spelling."""
    date_spelling, time_spelling = DATES[index % len(DATES)], TIMES[index % len(TIMES)]
    # With a day up to 12, nobody could tell 03/04 from 04/03.
    first_day = 13 if "%m" in date_spelling and not date_spelling.startswith("%Y") else 1
    minute = pick.randrange(0, 60, 5) if "%M" in time_spelling else 0
    day = dt.date(pick.randint(1985, 2031), pick.randint(1, 12), pick.randint(first_day, 28))
    moment = dt.datetime.combine(day, dt.time(pick.randint(6, 23), minute))
    if kind == "date":
        return moment.date(), spelled(moment, date_spelling)
    if kind == "time":
        return moment.time(), spelled(moment, time_spelling)
    return moment, spelled(moment, date_spelling + pick.choice([" at ", ", "]) + time_spelling)


def draw_amount(kind, index, pick):
    """An int, a float or a Decimal, and its spelling."""
    whole = int(10 ** pick.uniform(3 if kind == "count" else 2.5, 6.3))
    if kind == "count":
        return whole, f"{whole:,}".replace(",", GROUP_SEPARATORS[index % len(GROUP_SEPARATORS)])
    pattern, separator, mark = MONEY[index % len(MONEY)]
    amount = Decimal(f"{whole}.{pick.choice([0, 50, 99, pick.randrange(100)]):02}")
    digits = f"{amount:,}".translate({ord(","): separator, ord("."): mark})
    return pick.choice([float, Decimal])(amount), pattern.format(digits)


@cache
def output_type(other, field, value_type, value_first):
    fields = [(other, (str, ...)), (field, (value_type, ...))]
    return create_model("Record", **dict(reversed(fields) if value_first else fields))


def cases(part, name):
    pick, made = random.Random(f"{part} {name}"), []
    draw = draw_moment if name == "dates" else draw_amount
    for kind, count in SETS[name].items():
        for index in range(count if part == "report" else count // 2):
            other, field, sentence = pick.choice(SENTENCES[part][kind])
            value, spelling = draw(kind, index, pick)
            output = output_type(other, field, type(value), value_first=pick.random() < 0.5)
            made.append(Case(sentence.format(spelling), output, field, value))
    # Cases with the same type stand together, so that they share a prefix cache.
    return sorted(made, key=lambda case: repr(case.output.model_fields))


async def judge(client, case):
    """The verdict, the number of attempts, and what came back."""
    try:
        result = await client.generate(case.text, case.output)
    except OutputError as error:
        return "error", len(error.attempts), error.message
    is_right = getattr(result.value, case.field) == case.value
    return "right" if is_right else "wrong", len(result.attempts), result.text


async def measure(model, part, names, show):
    async with Client(Local(model), max_tokens=120, timeouts=Timeouts(None, None, None)) as client:
        await client.load()
        for name in names:
            start, chosen, counts = time.process_time(), cases(part, name), Counter()
            for case, outcome in zip(chosen, await together(*(judge(client, case) for case in chosen)), strict=True):
                if isinstance(outcome, Exception):
                    raise outcome
                verdict, attempts, reply = outcome
                counts.update({verdict: 1, "attempts": attempts})
                if show and (verdict != "right" or attempts > 1):
                    print(f"    {verdict} after {attempts}: {case.text} -> {reply}")
            seconds = (time.process_time() - start) / len(chosen)
            cells = [model, f"{len(chosen)} {name}", *(counts[key] for key in ("right", "wrong", "error", "attempts"))]
            print("|", " | ".join(map(str, cells)), f"| {seconds:.2f} s |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", default=[Local().model])
    parser.add_argument("--part", choices=SENTENCES, default="report")
    parser.add_argument("--set", nargs="+", choices=SETS, default=list(SETS), dest="sets")
    parser.add_argument("--show", action="store_true", help="print each case that was not right at once")
    parser.add_argument("--no-second-look", action="store_true", help="leave values that look miscopied as they are")
    arguments = parser.parse_args()
    if arguments.no_second_look:
        PromptValues.original_of = lambda self, written: None
    print("| Model | Cases | Right | Valid but wrong | Error | Attempts | CPU time a case |")
    for model in arguments.model:
        anyio.run(measure, model, arguments.part, arguments.sets, arguments.show)


if __name__ == "__main__":
    main()
