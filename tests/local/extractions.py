"""Short extractions with known answers, made from model-written templates."""

import json
import random

PLANS = ["free", "basic", "premium"]
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer"},
        "city": {"type": "string"},
        "occupation": {"type": "string"},
        "plan": {"type": "string", "enum": PLANS},
    },
    "required": ["name", "age", "city", "occupation", "plan"],
    "additionalProperties": False,
}
_FIRST = ["Maria", "Kenji", "Amara", "Oliver", "Priya", "Mateo", "Ingrid", "Tariq", "Chloe", "Dmitri", "Noor", "Felix"]
_LAST = ["Lopez", "Watanabe", "Okafor", "Bennett", "Raman", "Silva", "Lindqvist", "Haddad", "Dubois", "Novak"]
_CITIES = ["Lisbon", "Osaka", "Nairobi", "Buenos Aires", "Toronto", "Krakow", "San Diego", "Cape Town", "Hanoi"]
_JOBS = ["nurse", "software engineer", "teacher", "pastry chef", "bus driver", "marine biologist", "dentist", "pilot"]
_TEXTS = [
    "{name} is a {age}-year-old {occupation} from {city} who signed up for the {plan} plan last week.",
    "We heard from {name}, {age}, who works as a {occupation} in {city} and is on the {plan} plan.",
    "New {plan} account: {name}. Lives in {city}, aged {age}, and earns a living as a {occupation}.",
    "After moving to {city}, {name} found work as a {occupation}. Now {age}, they use our {plan} plan every day.",
]
_EXAMPLE = {"name": "Hannah Weber", "age": 52, "city": "Vienna", "occupation": "librarian", "plan": "basic"}
_SHARED = [
    {"role": "system", "content": "Extract the customer's name, age, city, occupation and plan as JSON."},
    {"role": "user", "content": "Hannah Weber, a librarian in Vienna, is 52 and pays for the basic plan."},
    {"role": "assistant", "content": json.dumps(_EXAMPLE)},
]


def extractions(count, seed=0):
    """Pairs of messages and the right value."""
    pick, cases = random.Random(seed), []
    for _ in range(count):
        value = {
            "name": f"{pick.choice(_FIRST)} {pick.choice(_LAST)}",
            "age": pick.randint(19, 79),
            "city": pick.choice(_CITIES),
            "occupation": pick.choice(_JOBS),
            "plan": pick.choice(PLANS),
        }
        cases.append(([*_SHARED, {"role": "user", "content": pick.choice(_TEXTS).format(**value)}], value))
    return cases


def right_fields(text, value):
    try:
        reply = json.loads(text)
    except ValueError:
        return 0
    return sum(str(reply.get(key)).lower() == str(wanted).lower() for key, wanted in value.items())
