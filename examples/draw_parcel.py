"""Draws parcel.png, the picture that the README asks about. It needs Pillow."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

SCALE = 2  # Drawing larger and shrinking smooths the edges.


def main() -> None:
    picture = Image.new("RGB", (768 * SCALE, 512 * SCALE), "#e9f1f7")
    draw = ImageDraw.Draw(picture)

    def shape(colour: str, *corners: tuple[int, int]) -> None:
        draw.polygon([(x * SCALE, y * SCALE) for x, y in corners], colour, "#4a3520", 2 * SCALE)

    def write(text: str, x: int, y: int, size: int, colour: str) -> None:
        font = ImageFont.load_default(size * SCALE)
        draw.text((x * SCALE, y * SCALE), text, colour, font, "mm", stroke_width=1)

    shape("#b9b4aa", (-5, 380), (773, 380), (773, 517), (-5, 517))
    shape("#c8955a", (150, 170), (510, 170), (510, 450), (150, 450))
    shape("#dfb27c", (150, 170), (260, 90), (620, 90), (510, 170))
    shape("#a87640", (510, 170), (620, 90), (620, 360), (510, 450))
    shape("#efdcb4", (305, 170), (415, 90), (465, 90), (355, 170), (355, 215), (305, 215))
    shape("#d1202a", (185, 240), (475, 240), (475, 320), (185, 320))
    write("FRAGILE", 330, 280, 60, "white")
    shape("white", (185, 345), (385, 345), (385, 425), (185, 425))
    write("To: Lisbon", 285, 385, 34, "black")
    picture.reduce(SCALE).quantize(64).save(Path(__file__).with_name("parcel.png"), optimize=True)


if __name__ == "__main__":
    main()
