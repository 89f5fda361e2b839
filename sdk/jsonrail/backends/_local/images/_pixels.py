"""Turns the images of a prompt into upright RGB pixels. Nothing is fetched, and sizes are checked before decoding."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from PIL import Image, ImageOps, UnidentifiedImageError

from jsonrail._types._errors import ConfigError, PromptTooLong
from jsonrail.backends._protocols._messages import inline_data

_MAX_IMAGES = 32
#: The most pixels in all the images of one prompt.
_MAX_PIXELS = 80_000_000
#: A larger image is scaled down to this area. Some processors would give a phone's photo more tokens than fit.
_MAX_SHOWN_PIXELS = 2048 * 2048
# Pillow reads many more formats, and some of them by starting another program.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_SPLIT_HINT = "Send fewer in one prompt. A Document is read in parts."
_SCALE_HINT = f"Scale it down to {_MAX_PIXELS:,} pixels or fewer."


def decode_images(urls: Sequence[str]) -> list[Image.Image]:
    """The images that these data URLs hold, as a viewer would show them."""
    if len(urls) > _MAX_IMAGES:
        raise PromptTooLong(f"The prompt has {len(urls)} images, and the limit is {_MAX_IMAGES}.", hint=_SPLIT_HINT)
    names = [f"Image {number} of the prompt" for number in range(1, len(urls) + 1)]
    files = [_open(url, name) for url, name in zip(urls, names, strict=True)]
    pixels = sum(file.width * file.height for file in files)
    if pixels > _MAX_PIXELS:
        raise PromptTooLong(
            f"The prompt's images have {pixels:,} pixels, and the limit is {_MAX_PIXELS:,}.", hint=_SPLIT_HINT
        )
    return [_decode(file, name) for file, name in zip(files, names, strict=True)]


def _open(url: str, name: str) -> Image.Image:
    """Read only an image's header."""
    inline = inline_data(url)
    if inline is None:
        raise ConfigError(
            f"{name} is given by its address, and the local engine fetches nothing.",
            hint="Pass the image itself: a Path, a File, a Document, or a URL of the form data:image/png;base64,...",
        )
    with _reading(name):
        file = Image.open(io.BytesIO(base64.b64decode(inline.base64, validate=True)), formats=_FORMATS)
        # The later frames of a camera's JPEG are previews of the first.
        is_animated = getattr(file, "is_animated", False) and file.format != "MPO"
    if file.width * file.height > _MAX_PIXELS:
        raise ConfigError(f"{name} has {file.width:,} by {file.height:,} pixels, which is too many.", hint=_SCALE_HINT)
    if is_animated:
        raise ConfigError(f"{name} is animated.", hint="Pass the frames that matter as images of their own.")
    return file


def _decode(file: Image.Image, name: str) -> Image.Image:
    with _reading(name), file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):
        # A plain conversion would cut 16-bit greys off at 255, and leave a white page.
        image = image.point(lambda grey: grey / 257).convert("L")
    if image.has_transparency_data:
        # What is transparent is often stored as black, the colour of the text on it.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    scale = math.sqrt(_MAX_SHOWN_PIXELS / (image.width * image.height))
    if scale >= 1:
        return image
    width, height = (max(int(side * scale), 1) for side in image.size)
    return image.resize((width, height), Image.Resampling.LANCZOS)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ConfigError(f"{name} has too many pixels.", hint=_SCALE_HINT) from error
    except UnidentifiedImageError as error:
        raise ConfigError(f"{name} is not a PNG, JPEG, GIF or WebP file.", hint="Convert it to one.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:  # Pillow raises all of these for a broken file.
        raise ConfigError(f"{name} is broken: {error}.", hint="Check that a viewer can open it.") from error
