"""Decoding and encoding plain images."""

import io

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cytoray import storage
from cytoray.errors import UserError

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
MAX_PIXELS = 2 * 89_478_485  # Pillow's own limit.
_QUARTER_TURNS = (5, 6, 7, 8)


def is_image(uri: str) -> bool:
    return uri.lower().endswith(SUFFIXES)


def decode(content: bytes, name: str, least: int | None = None) -> Image.Image:
    """As it is stored, before EXIF rotation. A JPEG may shrink to `least` pixels; `info["size"]` is its own size."""
    try:
        image = Image.open(io.BytesIO(content))
        if image.mode.startswith(("I", "F")):
            raise UserError(f"{name} has one channel of more than 8 bits. Save it as 8-bit RGB.")
        image.info["size"] = image.size
        if least:
            image.draft(None, (least, least))
        image.load()
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} has more than {MAX_PIXELS // 10**6} megapixels. Save it as a tiled TIFF.") from error
    except UnidentifiedImageError as error:
        raise UserError(f"{name} is not a readable image. Replace or remove it.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{name} is damaged: {error}. Copy it again or remove it.") from error
    return image


def encode(image: Image.Image, format: str = "JPEG", **options: int) -> bytes:
    content = io.BytesIO()
    image.save(content, format, **options)
    return content.getvalue()


def upright_size(image: Image.Image) -> tuple[int, int]:
    turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
    return image.info["size"][:: -1 if turned else 1]


def to_rgb(image: Image.Image, upright: bool = True) -> Image.Image:
    """As a viewer shows it, with transparent parts as white glass."""
    if upright:
        ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_image(uri: str | None, upright: bool = True) -> Image.Image:
    assert uri is not None, "a checked sample has a file"
    return to_rgb(decode(storage.read_bytes(uri), uri), upright)
