"""Small slides, and a lab's folder of them."""

import json

import numpy as np
import shapely
import tifffile
from PIL import Image, ImageDraw

from cytoray.data.tables import format_table

GLASS = (240, 238, 242)
RADIUS, DARK = 26, {"cytoplasm": (220, 110, 110), "nucleus": (10, 0, 20)}


def glass(width, height, seed=0):
    noise = np.random.default_rng(seed).normal(0, 1.5, (height, width, 1))
    return (noise + GLASS).astype(np.uint8)


def with_cells(pixels, centres, radius=24, nucleus=(60, 40, 110), cytoplasm=(150, 200, 205)):
    image = Image.fromarray(pixels)
    for centre in centres:
        ImageDraw.Draw(image).circle(centre, radius, cytoplasm)
        ImageDraw.Draw(image).circle(centre, radius / 3, nucleus)
    return np.asarray(image)


def write_slide(path, pixels, mpp=0.5, levels=(1, 4), compression="zlib"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:
        for downsample in levels:
            scale = {"resolution": (1e4 / mpp / downsample,) * 2, "resolutionunit": "centimeter"} if mpp else {}
            level = np.asarray(Image.fromarray(pixels).reduce(downsample))
            tiff.write(
                level, tile=(256, 256), compression=compression, subfiletype=int(downsample > 1), metadata=None, **scale
            )
    return path


def feature(label, shape):
    geometry = shapely.box(*shape) if isinstance(shape, tuple) else shape
    classified = {"classification": {"name": label}} if label else {}
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": classified}


def write_qupath(path, drawn):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature(*each) for each in drawn]}))


def around(x, y, radius=24):
    return x - radius, y - radius, x + radius, y + radius


def write_lab(folder, slides=12):
    """Two sites. Every third slide is negative; the others have dark cells marked in a complete left half."""
    rows = ["slide,patient,label,site,Date of birth"]
    for number in range(slides):
        random, name, negative = np.random.default_rng(number), f"Doe{'x' * number}", number % 3 == 2
        spots = [
            (x + random.integers(-60, 60), y + random.integers(-60, 60))
            for x in range(100, 1400, 200)
            for y in (130, 370)
        ]
        dark = [] if negative else spots[::3]
        pixels = with_cells(
            with_cells(glass(1400, 500, number), spots), dark, cytoplasm=(200, 90, 90), nucleus=(0, 0, 0)
        )
        write_slide(folder / f"{name}.tif", pixels, compression="jpeg")
        if dark:
            marked = [("LSIL", around(x, y)) for x, y in dark if x < 1200]
            write_qupath(folder / f"{name}.geojson", [("complete", (0, 0, 1200, 500)), *marked])
        rows.append(
            f"{name},MRN-{number},{'negative' if negative else ''},{'north' if number < 4 else 'south'},1961-02-03"
        )
    (folder / "manifest.csv").write_text("\n".join(rows))
    return folder


def smear(seed, size, abnormal):
    """At 0.5 µm per pixel. The first cells are abnormal."""
    random = np.random.default_rng(seed)
    grid = [(x, y) for x in range(60, size[0] - 50, 90) for y in range(60, size[1] - 50, 90)]
    centres = (random.permutation(grid) + random.integers(-12, 12, (len(grid), 2))).tolist()
    return with_cells(
        with_cells(glass(*size, seed), centres[abnormal:], RADIUS), centres[:abnormal], RADIUS, **DARK
    ), centres


def ring(x, y, radius):
    return [
        [
            value
            for angle in np.arange(16) * np.pi / 8
            for value in (x + radius * np.cos(angle), y + radius * np.sin(angle))
        ]
    ]


def write_outlined_fields(folder, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    images, cells = [], []
    for number in range(14):
        pixels, centres = smear(seed + number, (384, 256), 2)
        Image.fromarray(pixels).save(folder / f"{'x' * (number + 1)}.png")
        images.append({"id": number, "file_name": f"{'x' * (number + 1)}.png"})
        for index, (x, y) in enumerate(centres):
            outlines = {"segmentation": ring(x, y, RADIUS), "nuclei": ring(x, y, RADIUS / 3)}
            box = [x - RADIUS, y - RADIUS, 2 * RADIUS, 2 * RADIUS]
            cells.append({"image_id": number, "category_id": int(index < 2), "bbox": box, **outlines})
    classes = [{"id": 0, "name": "NILM"}, {"id": 1, "name": "HSIL"}]
    document = {"info": {"mpp": 0.5}, "images": images, "annotations": cells, "categories": classes}
    (folder / "labels.json").write_text(json.dumps(document))
    return folder


def write_diagnosed(folder, seed):
    rows = []
    for number, abnormal in enumerate((0, 0, 3, 5)):
        write_slide(folder / f"s{number}.tif", smear(seed + number, (900, 620), abnormal)[0], compression="jpeg")
        rows.append([f"s{number}.tif", f"P{seed + number}", "HSIL" if abnormal else "NILM"])
    (folder / "manifest.csv").write_bytes(format_table(["slide", "patient", "label"], rows))
    return folder
