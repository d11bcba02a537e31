"""A run in an order that depends on the images' contents alone, so that no file's or class's name can sway it."""

import hashlib
from collections import defaultdict
from dataclasses import replace

import numpy as np

from mgce.config import Config
from mgce.data.collection import Collection
from mgce.runs.inputs import Inputs
from mgce.seams.clusterer import clusterer_class


def in_order(inputs: Inputs, config: Config) -> Inputs:
    """Sorted by digest, if the clusterer asks for that. A loss of your own knows images by row, so it keeps them."""
    if not clusterer_class(config).sorts_images or config.extra_loss is not None:
        return inputs
    data, vectors = inputs.data, inputs.vectors
    digests = data.keys if vectors is None else [hashlib.sha256(row.tobytes()).digest() for row in vectors]
    members = defaultdict(list)
    for digest, label in zip(digests, data.labels, strict=True):
        members[label].append(digest)
    class_digest = {label: hashlib.sha256(b"".join(sorted(own))).digest() for label, own in members.items()}
    rows = sorted(range(len(inputs)), key=lambda i: (digests[i], class_digest[data.labels[i]], data.paths[i]))

    def ordered(values: list) -> list:
        return [values[row] for row in rows]

    images, keys = (ordered(data.images), ordered(data.keys)) if data.images else ([], data.keys)
    return replace(
        inputs,
        data=Collection(images, keys, ordered(data.paths), ordered(data.labels)),
        truth=inputs.truth and ordered(inputs.truth),
        vectors=None if vectors is None else vectors[rows],
        given_rows=np.array(rows),
    )
