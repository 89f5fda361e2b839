"""An image, as people really save it, becomes what a viewer shows, or else a clear error."""

import base64
import io
import socket
import struct
import zlib

import pytest
from PIL import ExifTags, Image, ImageChops, ImageFile

from jsonrail import ConfigError, PromptTooLong
from jsonrail.backends._local.images._pixels import decode_images


def url_of(data):
    return f"data:image/png;base64,{base64.encodebytes(data).decode()}"


def saved(image, kind="PNG", **settings):
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


def page():
    """White, with a black and a grey corner."""
    image = Image.new("RGB", (48, 32), "white")
    image.paste("black", (0, 0, 16, 16))
    image.paste("grey", (32, 0, 48, 16))
    return image


def rotated():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(page().rotate(90, expand=True), "JPEG", exif=exif)


def black_ink_on_glass():
    image = Image.new("RGBA", page().size, "black")
    image.putalpha(ImageChops.invert(page().convert("L")))
    return image


def transparent_palette():
    image = Image.new("P", page().size, 0)
    image.putpalette([0, 0, 0, 0, 0, 0, 128, 128, 128])
    image.paste(1, (0, 0, 16, 16))
    image.paste(2, (32, 0, 48, 16))
    return saved(image, "GIF", transparency=0, optimize=False)


def claiming(width, height):
    """A PNG whose header gives this size."""
    data = saved(page())
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


SAVED = {
    "webp": lambda: saved(page(), "WEBP", lossless=True),
    "turned by the camera": rotated,
    "with a preview": lambda: saved(page(), "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))]),
    "for print": lambda: saved(page().convert("CMYK"), "JPEG"),
    "grey": lambda: saved(page().convert("L")),
    "16-bit grey": lambda: saved(page().convert("I").point(lambda grey: grey * 257).convert("I;16")),
    "transparent": lambda: saved(black_ink_on_glass()),
    "transparent grey": lambda: saved(black_ink_on_glass().convert("LA")),
    "transparent palette": transparent_palette,
}


@pytest.mark.parametrize("name", SAVED)
def test_an_image_looks_as_in_a_viewer(name):
    (image,) = decode_images([url_of(SAVED[name]())])
    assert (image.mode, image.size) == ("RGB", page().size)
    assert max(high for _, high in ImageChops.difference(image, page()).getextrema()) < 8


def test_a_photo_is_scaled_down_to_four_megapixels():
    (image,) = decode_images([url_of(saved(Image.new("L", (4000, 1500)), "JPEG"))])
    assert image.size == (3344, 1254)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        (url_of(b""), "is not a PNG"),
        (url_of(saved(page(), "TIFF")), "is not a PNG"),
        (url_of(saved(page())[:-40]), "is broken"),
        (url_of(saved(page(), "JPEG")[:-40]), "is broken"),
        ("data:image/png;base64,ä%", "is broken"),
        (url_of(saved(page(), "GIF", save_all=True, append_images=[page().rotate(180)])), "is animated"),
    ],
    ids=["empty", "tiff", "cut png", "cut jpeg", "not base64", "animated"],
)
def test_an_unreadable_image_is_named(url, words):
    with pytest.raises(ConfigError, match=f"Image 2 of the prompt {words}"):
        decode_images([url_of(saved(page())), url])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("sizes", "error", "words"),
    [
        ([(9000, 9000)], ConfigError, "9,000 by 9,000 pixels"),
        ([(10_000, 10_000)], ConfigError, "10,000 by 10,000 pixels"),
        ([(60_000, 60_000)], ConfigError, "too many pixels"),
        ([(7000, 7000)] * 2, PromptTooLong, "98,000,000 pixels"),
        ([(48, 32)] * 33, PromptTooLong, "33 images"),
    ],
)
def test_too_much_is_refused_before_anything_is_decoded(monkeypatch, sizes, error, words):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("An image was decoded."))
    with pytest.raises(error, match=words):
        decode_images([url_of(claiming(*size)) for size in sizes])


def test_neither_an_address_nor_a_path_is_opened(tmp_path):
    page().save(path := tmp_path / "page.png")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for url in (f"http://127.0.0.1:{server.getsockname()[1]}/page.png", path.as_uri(), str(path)):
            with pytest.raises(ConfigError, match="fetches nothing"):
                decode_images([url])
        with pytest.raises(BlockingIOError):
            server.accept()
