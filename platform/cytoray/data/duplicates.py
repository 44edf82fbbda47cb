"""Recognising an image again after it was flipped, turned, resized or saved in another format."""

from collections.abc import Iterator, Mapping

import numpy as np
from PIL import Image
from scipy import fft, ndimage, spatial

_SIDE = 32
_NOISE = 1.5  # Grey levels. Less contrast than this is compression's, and not the image's.
_SAME = 0.95
_FREQUENCIES, _CANDIDATES = 7, 6
_BLUR = ndimage.gaussian_filter1d(np.eye(_SIDE, dtype=np.float32), 1.5, axis=0)  # Quicker than filtering each.


def sketch(image: Image.Image) -> bytes:
    """Local contrast, evened out, so that what many images share, such as a deposit's round edge, does not decide."""
    grey = np.asarray(image.convert("F").resize((_SIDE, _SIDE), Image.Resampling.BICUBIC, reducing_gap=4))
    detail = grey - _BLUR @ grey @ _BLUR.T
    evened = detail / (np.sqrt(_BLUR @ detail**2 @ _BLUR.T) + _NOISE)
    return (evened * 40).round().clip(-127, 127).astype(np.int8).tobytes() if detail.std() > _NOISE / 5 else b""


def twins(sketches: Mapping[str, bytes]) -> Iterator[tuple[str, str]]:
    """Pairs of keys. Each image is compared only with the few that are nearest in what no flip or turn changes."""
    keys = [key for key, look in sketches.items() if look]
    if len(keys) < 2:
        return
    looks = np.frombuffer(b"".join(sketches[key] for key in keys), np.int8).reshape(-1, _SIDE, _SIDE).astype(np.float32)
    looks /= np.linalg.norm(looks, axis=(1, 2), keepdims=True)
    spectra = np.abs(fft.dctn(looks, axes=(1, 2)))[:, 3 : 3 + _FREQUENCIES, 3 : 3 + _FREQUENCIES]
    invariants = (spectra + spectra.transpose(0, 2, 1))[:, *np.triu_indices(_FREQUENCIES)]
    nearest = spatial.KDTree(invariants).query(invariants, min(_CANDIDATES, len(keys)), eps=2)[1]
    for others in nearest.T:
        views = (np.rot90(side, turns, (1, 2)) for side in (looks, looks[:, ::-1]) for turns in range(4))
        candidates = looks[others]
        alike = np.max([np.einsum("nij,nij->n", view, candidates) for view in views], 0) >= _SAME
        yield from ((keys[row], keys[others[row]]) for row in np.flatnonzero(alike) if others[row] != row)
