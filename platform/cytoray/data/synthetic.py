"""Seeded pictures of Pap smears, with boxes, masks and clusters. They test the software and prove nothing else."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from cytoray import storage
from cytoray.slides.images import encode

MPP = 0.5

# Optical density of each dye in red, green and blue.
_HAEMATOXYLIN = np.array([0.85, 1.0, 0.5], np.float32)
_EOSIN = np.array([0.12, 0.85, 0.5], np.float32)
_LIGHT_GREEN = np.array([0.9, 0.38, 0.3], np.float32)
_ORANGE = np.array([0.06, 0.65, 1.1], np.float32)


class Look(NamedTuple):
    """Typical values of a class. Radii are in µm."""

    cell: float
    nucleus: float
    darkness: float
    chromatin: float
    """How coarse the nucleus's texture is."""
    irregularity: float
    corners: int
    """Mature cells are polygons; basal ones are round."""
    halo: bool = False


LOOKS = {
    "NILM": Look(23, 3.4, 1.0, 0.06, 0.02, 6),
    "ASC-US": Look(21, 5.6, 0.85, 0.12, 0.04, 6),
    "LSIL": Look(21, 6.8, 1.25, 0.22, 0.09, 7, halo=True),
    "ASC-H": Look(11, 5.4, 1.0, 0.14, 0.05, 14),
    "HSIL": Look(8.5, 6.2, 1.5, 0.26, 0.11, 14),
    "SCC": Look(13, 8.2, 1.9, 0.45, 0.2, 9),
}
_ABNORMAL = list(LOOKS)[1:]
_FREQUENCY = np.array([0.3, 0.26, 0.14, 0.19, 0.11])


@dataclass(frozen=True)
class Smears:
    images: int = 120
    width: int = 640
    height: int = 480
    fields_per_slide: int = 3
    label_noise: float = 0
    """The share of abnormal cells that carry a neighbouring class's label. `true_category_id` keeps the right one."""
    seed: int = 0


def ensure_smears(root: str, smears: Smears = Smears()) -> str:
    """The folder of these smears under `root`, drawn unless it is there."""
    folder = f"{root}/{storage.digest([smears, storage.digest(Path(__file__).read_bytes())])}"
    if not storage.exists(f"{folder}/annotations.json"):
        write_smears(folder, smears)
    return folder


def write_smears(folder: str, smears: Smears) -> None:
    """A COCO data set. Each object has the outlines of its cells (`segmentation`) and of its `nuclei`."""

    def write(number: int) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        slide = f"synthetic-{smears.seed}-{number // smears.fields_per_slide:03}"
        name = f"images/{slide}_{number % smears.fields_per_slide}.jpg"
        field = _Field(smears, number)
        storage.write_bytes(f"{folder}/{name}", encode(field.picture(), quality=92))
        image = {"id": number, "file_name": name, "width": smears.width, "height": smears.height, "slide": slide}
        return image, [{**entry, "image_id": number} for entry in field.objects]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        images, objects = zip(*pool.map(write, range(smears.images)), strict=True)
    entries = [entry for entries in objects for entry in entries]
    noise = np.random.default_rng([smears.seed, 2])
    for number, entry in enumerate(entries, start=1):
        true = entry["true_category_id"]
        neighbour = noise.choice([label for label in (true - 1, true + 1) if 2 <= label <= len(LOOKS)])
        wrong = noise.random() < smears.label_noise and true > 1
        entry |= {"id": number, "category_id": int(neighbour) if wrong else true}
    document = {
        "info": {"description": "Synthetic smears drawn by cytoray", "synthetic": True, "mpp": MPP},
        "categories": [{"id": number, "name": name} for number, name in enumerate(LOOKS, start=1)],
        "images": images,
        "annotations": entries,
    }
    storage.write_json(f"{folder}/annotations.json", document)


class _Field:
    """Dyes add up in optical density, so cells show through one another as they do on glass."""

    def __init__(self, smears: Smears, number: int) -> None:
        slide = np.random.default_rng([smears.seed, 0, number // smears.fields_per_slide])
        self.stain = slide.uniform(0.8, 1.2) * slide.uniform(0.92, 1.08, 3).astype(np.float32)
        self.random = random = np.random.default_rng([smears.seed, 1, number])
        self.size = np.array([smears.width, smears.height])
        self.fine, self.coarse, self.folds = (self._texture(grain) for grain in (1, 3, 14))
        self.density = (0.06 + 0.012 * self._texture(90))[..., None] * np.array([1, 0.9, 0.8], np.float32)
        self.objects: list[dict[str, Any]] = []
        self._taken: list[tuple[np.ndarray, float]] = []
        room = self.size.prod() / (640 * 480)
        if random.random() > 0.1:
            for label in random.choice(_ABNORMAL, 1 + random.poisson(2.5 * room), p=_FREQUENCY):
                self._add(str(label), int(random.integers(3, 6)) if random.random() < 0.22 else 1)
        for _ in range(random.poisson(14 * room)):
            self._add("NILM", 1)
        for _ in range(random.poisson(slide.uniform(4, 30) * room)):
            self._leukocyte()

    def picture(self) -> Image.Image:
        light = 252 * np.exp(-self.density * self.stain) + 1.5 * self.fine[::-1, :, None]
        image = Image.fromarray(light.clip(0, 255).astype(np.uint8))
        return image.filter(ImageFilter.GaussianBlur(self.random.uniform(0.4, 0.9)))

    def _add(self, label: str, count: int) -> None:
        look, random = LOOKS[label], self.random
        spread = 0 if count == 1 else max(0.7 * look.cell, 0.42 * count * look.nucleus + 2) / MPP
        reach = spread + look.cell / MPP
        places = (random.uniform(0.04, 0.96, 2) * self.size for _ in range(20))
        free = (p for p in places if all(np.hypot(*(p - other)) > 0.72 * (reach + r) for other, r in self._taken))
        if (centre := next(free, None)) is None:
            return
        self._taken.append((centre, reach))
        dye = _LIGHT_GREEN if random.random() < (0.5 if look.corners < 9 else 0.9) else _EOSIN
        dye = _ORANGE if label == "SCC" and random.random() < 0.5 else dye
        angles = random.uniform(0, 2 * np.pi) + 2 * np.pi * np.arange(count) / count
        cells, nuclei = zip(*(self._cell(centre + spread * _ray(angle), look, dye) for angle in angles), strict=True)
        points = np.concatenate(cells).clip(0, self.size).round(1)
        low, extent = points.min(0), np.ptp(points, axis=0).round(1)
        self.objects.append(
            {
                "true_category_id": list(LOOKS).index(label) + 1,
                "bbox": [*low.tolist(), *extent.tolist()],
                "area": round(float(extent.prod()), 1),
                "cluster": bool(count > 1),
                "segmentation": [outline.round(1).ravel().tolist() for outline in cells],
                "nuclei": [outline.round(1).ravel().tolist() for outline in nuclei],
            }
        )

    def _cell(self, centre: np.ndarray, look: Look, dye: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        random = self.random
        radius, core, darkness = np.array([look.cell / MPP, look.nucleus / MPP, look.darkness]) * random.lognormal(
            0, 0.1, 3
        )
        cell = self._outline(centre, max(radius, 1.25 * core), look.corners, 0.16)
        thickness = random.uniform(0.3, 0.5) * (20 / look.cell) ** 0.5
        self._paint(cell, dye * thickness, 1 + 0.16 * self.folds + 0.07 * self.coarse)
        middle = centre + random.normal(0, 0.1 * max(radius - 1.5 * core, 0), 2)
        if look.halo and random.random() < 0.8:
            self._paint(self._outline(middle, 1.7 * core, 10, 0.08), -0.75 * dye * thickness)
        nucleus = self._outline(middle, core, 12, look.irregularity)
        self._paint(nucleus, _HAEMATOXYLIN * darkness, 1 + look.chromatin * (self.coarse + 0.4 * self.fine))
        return cell, nucleus

    def _leukocyte(self) -> None:
        centre = self.random.random(2) * self.size
        self._paint(self._outline(centre, 5 / MPP, 10, 0.06), 0.15 * _LIGHT_GREEN)
        for _ in range(3):
            self._paint(self._outline(centre + self.random.normal(0, 1.3 / MPP, 2), 1.5 / MPP, 8, 0.1), _HAEMATOXYLIN)

    def _outline(self, centre: np.ndarray, radius: float, corners: int, roughness: float) -> np.ndarray:
        random = self.random
        angles = 2 * np.pi * (np.arange(corners) + random.uniform(-0.3, 0.3, corners) + random.random()) / corners
        stretch = 1 + random.uniform(0, 0.18) * np.cos(2 * (angles - random.uniform(0, np.pi)))
        points = _ray(angles).T * (radius * stretch * (1 + random.uniform(-roughness, roughness, corners)))[:, None]
        following = np.roll(points, -1, 0)
        return centre + np.stack([0.85 * points + 0.15 * following, 0.15 * points + 0.85 * following], 1).reshape(-1, 2)

    def _paint(self, outline: np.ndarray, density: np.ndarray, texture: np.ndarray | None = None) -> None:
        x0, y0 = (outline.min(0) - 2).clip(0, self.size - 1).astype(int)
        x1, y1 = (outline.max(0) + 3).clip(1, self.size).astype(int)
        mask = Image.new("F", (x1 - x0, y1 - y0))
        ImageDraw.Draw(mask).polygon((outline - (x0, y0)).ravel().tolist(), fill=1, outline=1.35)
        amount = np.asarray(mask) * (1 if texture is None else texture[y0:y1, x0:x1].clip(0.1))
        patch = self.density[y0:y1, x0:x1]
        patch[:] = (patch + ndimage.gaussian_filter(amount, 0.6)[..., None] * density).clip(0)

    def _texture(self, grain: int) -> np.ndarray:
        noise = self.random.standard_normal(tuple(self.size[::-1] // grain + 2), np.float32)
        return np.asarray(Image.fromarray(noise).resize(self.size.tolist(), Image.Resampling.BICUBIC))


def _ray(angle: Any) -> np.ndarray:
    return np.array([np.cos(angle), np.sin(angle)])
