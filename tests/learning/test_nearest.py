"""`Nearest` shows each prompt the labelled rows that are most like it."""

import json
import math
import pickle
import random

import pytest
from pydantic import BaseModel

from jsonrail import Choice, Client, ConfigError, Document, Label, Nearest, PromptTooLong, SyncClient, Task, evaluate
from jsonrail._calls.prompting._similarity import SimilarityIndex, terms_of
from jsonrail.testing import Reply, ScriptedBackend

pytestmark = pytest.mark.anyio


class Receipt(BaseModel):
    shop: str
    total: float | None


ANSWER = '{"shop": "Any", "total": 1}'
POOL = [
    ("Corner Bakery, Mill Lane. Bread 2.50. Total 2.50", {"shop": "Corner Bakery", "total": 2.5}),
    ("Fuel Stop, Ring Road. Diesel 60 litres. Total 90.00", Receipt(shop="Fuel Stop", total=90)),
    ("Corner Books, High Street. Atlas. Total 30.00", {"shop": "Corner Books", "total": 30}),
]


def shown(request):
    """Return the examples of a request, as pairs of a text and a reply."""
    turns = [message["content"] for message in request.messages if message["role"] != "system"][:-1]
    return list(zip(turns[::2], turns[1::2], strict=True))


def shops(request):
    return [json.loads(reply)["shop"] for _, reply in shown(request)]


async def request_for(prompt, pool, output=Receipt, reply=ANSWER, **options):
    backend = ScriptedBackend(reply)
    await Client(backend, examples=pool).structured(prompt, output, **options)
    return backend.requests[-1]


async def test_the_most_similar_example_comes_last():
    request = await request_for("CORNER BAKERY  mill lane  Cake 4.00", Nearest(POOL))
    assert shops(request) == ["Corner Books", "Corner Bakery"]


async def test_of_a_persons_labels_only_the_complete_ones_are_shown():
    schema = {"properties": {"shop": {"type": "string"}, "total": {"type": "number"}}, "required": ["shop"]}
    whole = Label(id=1, value={"shop": "Corner Books", "total": None}, checked=frozenset({"/shop", "/total"}))
    part = Label(id=2, value={"shop": "Unchecked", "total": 2.5}, checked=frozenset({"/total"}))
    request = await request_for("Corner Bakery", Nearest([("Corner Books", whole), (POOL[0][0], part)]), schema)
    assert shops(request) == ["Corner Books"]


async def test_chinese_is_compared_by_its_characters():
    pool = [("明天北京的天气怎么样", "weather"), ("播放一首周杰伦的歌", "music"), ("帮我订一张去上海的机票", "travel")]
    kinds = Choice("weather", "music", "travel")
    request = await request_for("请播放王菲的歌", Nearest(pool, k=1), kinds, "music")
    assert shown(request) == [pool[1]]


async def test_a_prompt_that_is_like_no_row_still_gets_examples_and_an_empty_pool_gives_none():
    assert len(shops(await request_for("zzz", Nearest(POOL)))) == 2
    assert len(shops(await request_for("zzz", Nearest(POOL, k=9)))) == 3
    assert shops(await request_for("zzz", Nearest([]))) == []


@pytest.mark.parametrize(
    "prompt",
    [
        POOL[0][0],
        POOL[0][0].upper().replace(". ", ".\r\n"),
        ["Read this receipt.", Document.from_pages([POOL[0][0]])],
        [{"role": "system", "content": "Be brief."}, {"role": "user", "content": POOL[0][0]}],
    ],
    ids=["same", "retyped", "document", "messages"],
)
async def test_a_row_is_not_shown_its_own_label(prompt):
    assert shops(await request_for(prompt, Nearest(POOL * 2))) == ["Fuel Stop", "Corner Books"]


async def test_a_task_is_not_shown_the_label_of_its_id():
    backend = ScriptedBackend(ANSWER)
    pool = Nearest([(Task(text, id=number), label) for number, (text, label) in enumerate(POOL)])
    await Client(backend, examples=pool).map([Task(POOL[0][0] + " Thank you.", id=0)], Receipt)
    assert "Corner Bakery" not in shops(backend.requests[0])


async def test_evaluate_leaves_each_row_out_of_its_own_examples():
    backend = ScriptedBackend(ANSWER)
    await evaluate(Client(backend, examples=Nearest(POOL, k=3)), POOL, Receipt)
    assert len(backend.requests) == 3
    for request in backend.requests:
        others = {text for text, _ in POOL} - {request.messages[-1]["content"]}
        assert sorted(text for text, _ in shown(request)) == sorted(others)


async def test_the_later_of_two_labels_for_one_text_counts():
    pool = Nearest([*POOL, (POOL[0][0], {"shop": "Corrected", "total": 2.5})], k=9)
    assert sorted(shops(await request_for("Bakery", pool))) == ["Corner Books", "Corrected", "Fuel Stop"]


async def test_a_label_is_shown_in_the_schemas_order_with_nulls_for_what_it_leaves_out():
    pool = Nearest([("Kiosk, no total", {"shop": "Kiosk"}), ("Deli 3", {"total": 3, "shop": "Deli"})])
    replies = [list(json.loads(reply).items()) for _, reply in shown(await request_for("Kiosk", pool))]
    assert replies == [[("shop", "Deli"), ("total", 3)], [("shop", "Kiosk"), ("total", None)]]


async def test_a_field_that_no_label_has_is_not_shown_as_null():
    with pytest.raises(ConfigError, match=r"example 1 does not fit.*total"):
        await request_for("Deli", Nearest([("Kiosk 3", {"shop": "Kiosk"})]))


async def test_a_batch_finds_a_bad_label_before_any_request():
    backend = ScriptedBackend(ANSWER)
    with pytest.raises(ConfigError, match="example 4 does not fit"):
        await Client(backend).map(["Bakery"], Receipt, examples=Nearest([*POOL, ("Far off", {"shop": 7})], k=1))
    assert backend.requests == []


@pytest.mark.parametrize(("arguments", "message"), [((["text"],), "not a pair"), ((POOL, 0), "k is 0")])
def test_a_mistake_in_the_arguments_is_named(arguments, message):
    with pytest.raises(ConfigError, match=message):
        Nearest(*arguments)


async def test_a_picture_is_shown_only_to_a_prompt_that_has_one_and_never_to_itself():
    def picture(name):
        return ["Read this.", {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{name}"}}]

    pool = Nearest([(picture(name), {"shop": name, "total": 1}) for name in ("AAAA", "BBBB")])
    assert shops(await request_for("Read this now.", pool)) == []
    assert shops(await request_for(picture("AAAA"), pool)) == ["BBBB"]


def long_receipt(shop, total):
    filler = [f"Clause {number} of the terms applies to all goods." for number in range(300)]
    return "\n".join(["RECEIPT", *filler[:90], f"Sold by {shop}.", *filler[90:], f"Amount due: {total}", *filler[:9]])


async def test_a_long_example_is_cut_to_its_beginning_and_the_passages_around_its_values():
    pool = [
        (Document.from_pages([long_receipt("Corner Bakery", "1,250.75")]), {"shop": "Corner Bakery", "total": 1250.75})
    ]
    [(text, reply)] = shown(await request_for("Bakery", Nearest(pool, tokens=200)))
    assert 400 < len(text + reply) <= 800
    assert text.startswith("RECEIPT\n")
    assert "Sold by Corner Bakery." in text
    assert "Amount due: 1,250.75" in text


async def test_a_cut_table_shows_exactly_the_rows_of_its_answer():
    class Statement(BaseModel):
        lines: list[Receipt]
        balance: float

    lines = [{"shop": f"Shop {number:03}", "total": 1000 + number} for number in range(300)]
    table = "\n".join(["Shop | Total", *(f"{line['shop']} | {line['total']}" for line in lines), "Balance 77.50"])
    pool = Nearest([(table, {"lines": lines, "balance": 77.5})], tokens=300)
    [(text, reply)] = shown(await request_for("Shop", pool, Statement, '{"lines": [], "balance": 0}'))
    kept = json.loads(reply)["lines"]
    assert 2 < len(kept) < 30
    assert kept == lines[: len(kept)]
    assert [line for line in lines if line["shop"] in text] == kept
    assert text.startswith("Shop | Total")
    assert text.endswith("Balance 77.50")


def with_context(characters, full=None):
    def reply(request):
        if sum(len(message["content"]) for message in request.messages) <= characters:
            return ANSWER
        return full or Reply(status=400, error="The prompt exceeds the maximum context length.")

    return ScriptedBackend(reply)


LONG_POOL = [(long_receipt(shop, "9.50"), {"shop": shop, "total": 9.5}) for shop in ("Corner Bakery", "Fuel Stop")]


@pytest.mark.parametrize("full", [None, Reply('{"shop": "An', finish="length")], ids=["refused", "reply cut"])
@pytest.mark.parametrize(("context", "expected"), [(5_000, 2), (1_500, 1), (200, 0)])
async def test_examples_give_way_to_a_small_context(context, expected, full):
    backend = with_context(context, full)
    client = Client(backend, examples=Nearest(LONG_POOL), max_attempts=1)
    async with client.stream("Corner Bakery", Receipt) as stream:
        assert (await stream.result()).value.shop == "Any"
    assert shops(backend.requests[-1]) == ["Fuel Stop", "Corner Bakery"][2 - expected :]


async def test_a_prompt_that_is_too_long_by_itself_still_fails():
    with pytest.raises(PromptTooLong):
        await Client(with_context(200), examples=Nearest(LONG_POOL)).structured("Bakery " * 99, Receipt)


async def test_the_parts_of_a_document_have_examples_that_fit_and_never_the_documents_own_label():
    backend = with_context(6_000)
    await Client(backend, examples=Nearest(LONG_POOL)).structured(Document.from_pages([LONG_POOL[0][0]]), Receipt)
    assert {shop for request in backend.requests for shop in shops(request)} == {"Fuel Stop"}
    assert shops(backend.requests[-1]) == ["Fuel Stop"]


async def test_a_growing_pool_does_not_outdate_a_store(tmp_path):
    backend = ScriptedBackend(ANSWER)
    for size in (1, 3):
        [result] = await Client(backend).map(
            ["Deli"], Receipt, examples=Nearest(POOL[:size]), store=tmp_path / "s.jsonl"
        )
    assert result.value.shop == "Any"
    assert len(backend.requests) == 1


def test_a_pool_can_be_sent_to_another_process():
    backend = ScriptedBackend(ANSWER)
    with SyncClient(backend, examples=pickle.loads(pickle.dumps(Nearest(POOL, k=1)))) as client:
        client.structured("Diesel", Receipt)
    assert shops(backend.requests[0]) == ["Fuel Stop"]


def test_a_large_pool_finds_what_a_comparison_with_every_text_finds():
    chance = random.Random(0)

    def text(shop):
        common = [f"w{int(chance.paretovariate(0.6)) % 400}" for _ in range(40)]
        return terms_of([f"shop{shop}", f"street{shop}", *common])

    texts = [text(number % 500) for number in range(2_000)]
    index = SimilarityIndex(texts)
    holders = {term: len(numbers) for term, numbers in index._holders.items()}

    def vector(terms):
        weights = {term: 1 + math.log(2_001 / (holders.get(term, 0) + 1)) for term in terms}
        length = math.hypot(*weights.values())
        return {term: weight / length for term, weight in weights.items()}

    vectors = list(map(vector, texts))
    for shop in range(8):
        query = text(shop)
        asked = vector(query)
        cosines = [sum(asked[term] * other[term] for term in asked.keys() & other.keys()) for other in vectors]
        assert [share for _, share in index.most_like(query, 2, set())] == pytest.approx(sorted(cosines)[:-3:-1])
