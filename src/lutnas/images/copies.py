"""Finding the same picture twice, though it was saved again, resized or renamed."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lutnas.images.catalogue import Pixels

_SIDE = 16
_ALIKE = 0.99  # the correlation of their edges, which plain look-alikes do not reach
_MOST_APART = 3.0  # levels of grey, on average
_TABLES, _BITS, _NEIGHBOURS = 16, 24, 3
_CHUNK = 4096


def thumbnail(image: Pixels) -> bytes:
    return (
        Image.fromarray(image)
        .convert("L")
        .resize((_SIDE,) * 2, Image.Resampling.BILINEAR)
        .tobytes()
    )


def find_copies(digests: NDArray[np.int64], thumbnails: list[bytes]) -> NDArray[np.int64]:
    """For each image, the number of the first that shows the same picture.

    Only neighbours in a few random orders that keep like images together are compared, so the
    time grows with their number and not with its square.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    greys = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, _SIDE, _SIDE)
    edges = np.concatenate(
        [_edges(part) for part in np.array_split(greys, len(greys) // _CHUNK + 1)]
    )
    _, firsts, inverse = np.unique(digests, return_index=True, return_inverse=True)
    pairs, rng = [np.c_[np.arange(len(digests)), firsts[inverse]]], np.random.default_rng(0)
    for _ in range(_TABLES):
        signs = edges @ rng.standard_normal((edges.shape[1], _BITS), np.float32) > 0
        order = np.argsort(signs @ (1 << np.arange(_BITS)), kind="stable")
        for step in range(1, _NEIGHBOURS + 1):
            near = np.c_[order[:-step], order[step:]]
            for part in np.array_split(near, len(near) // _CHUNK + 1):
                part = part[np.einsum("ij,ij->i", edges[part[:, 0]], edges[part[:, 1]]) > _ALIKE]
                apart = np.abs(greys[part[:, 0]].astype(np.int16) - greys[part[:, 1]])
                pairs.append(part[apart.mean((1, 2)) < _MOST_APART])
    ends = np.concatenate(pairs).T
    links = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(digests),) * 2)
    groups = connected_components(links, directed=False)[1]
    return np.asarray(np.unique(groups, return_index=True)[1][groups], np.int64)


def _edges(greys: Pixels) -> NDArray[np.float32]:
    values = greys.astype(np.float32)
    edges = np.concatenate([np.diff(values, axis=a).reshape(len(values), -1) for a in (1, 2)], 1)
    return np.asarray(edges / np.maximum(np.linalg.norm(edges, axis=1, keepdims=True), 1e-6))
