"""Images, as records and the cells of tables take them."""

import base64
import io
import os
import re
import sys
from pathlib import Path, PurePath
from typing import Any

from ._errors import FileError, InputError

# How PNG, JPEG, GIF and WebP files start.
_SIGNATURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".webp", ".gif", ".bmp", ".avif", ".heic", ".tif", ".tiff"}


def image(source: Any) -> str:
    """The data URL of a file's path, of its bytes or of a Pillow image, for `images` or an `image_url`."""
    if isinstance(source, str | os.PathLike):
        try:
            source = Path(source).read_bytes()
        except OSError as error:
            raise FileError(f"cannot read {source}: {error.strerror}") from error
    elif _is_of_pillow(source):
        source = _as_png(source)
    elif not isinstance(source, bytes | bytearray | memoryview):
        raise InputError(f"expected a path, bytes or a Pillow image, and not a {type(source).__name__}")
    # The format is told by the bytes.
    return "data:application/octet-stream;base64," + base64.b64encode(source).decode()


def image_cell(cell: Any) -> dict[str, str] | None:
    """A cell that is an image by its type, as the native part takes it. A string is always text."""
    if isinstance(cell, dict) and cell.keys() == {"bytes", "path"}:
        # This is how Hugging Face's datasets store an image.
        return image_cell(cell["bytes"] or PurePath(cell["path"] or ""))
    if isinstance(cell, PurePath) and cell.suffix.lower() in _SUFFIXES:
        return {"x_image": str(cell)}
    if _is_of_pillow(cell) or (isinstance(cell, bytes) and _SIGNATURE.match(cell)):
        return {"x_image": image(cell)}
    return None


def _is_of_pillow(value: object) -> bool:
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)


def _as_png(picture: Any) -> bytes:
    exif = picture.getexif()
    if picture.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        picture = picture.convert("RGBA")
    file = io.BytesIO()
    picture.save(file, "PNG", exif=exif, compress_level=1)
    return file.getvalue()
