"""SmolVLM-256M itself."""

import io
from typing import Literal

import pytest
from PIL import Image, ImageDraw
from pydantic import BaseModel

from jsonrail import Client, Document, Local
from tests.local.tiny_vision import skip_where_torchvision_is_needed

pytestmark = [pytest.mark.model, pytest.mark.anyio]


class Receipt(BaseModel):
    city: str
    currency: Literal["EUR", "USD"]
    total: int


def scan():
    page = Image.new("RGB", (384, 384), "white")
    ImageDraw.Draw(page).text((30, 60), "RECEIPT\nCity: Lisbon\nTotal: 47 EUR", "black", font_size=44, spacing=24)
    pdf = io.BytesIO()
    page.save(pdf, "PDF")
    return Document(pdf.getvalue(), name="scan.pdf")


async def test_a_scanned_page_is_read_with_probabilities():
    skip_where_torchvision_is_needed()
    local = Local("HuggingFaceTB/SmolVLM-256M-Instruct", device="cpu", image_settings={"do_image_splitting": False})
    async with Client(local) as client:
        result = await client.generate([scan(), "Extract the receipt."], Receipt, evidence=True)
    assert result.value == Receipt(city="Lisbon", currency="EUR", total=47)
    assert 0.9 < result.evidence["/total"].probability < 1
