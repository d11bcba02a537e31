"""After the last epoch: confidence, the table, the metrics, and the tensors that place new images."""

import math
import warnings
from typing import Any

import numpy as np
import torch

from mgce.cluster.estimator import shortfall
from mgce.experts import expert_ks
from mgce.metrics import count_error
from mgce.runs.assignments import assignment_table, category_names, spread
from mgce.runs.caption import MANY_OUTLIERS
from mgce.runs.checkpoint import Record
from mgce.runs.folder import Run
from mgce.runs.inputs import Inputs
from mgce.runs.scores import scorer
from mgce.seams.clusterer import Clusterer

IMAGE_AXIS = {"concepts": 2, "features": 1, "clusters": 0, "labels": 0, "digests": 0, "truth": 0}  # of the trace


def finish(inputs: Inputs, readable: np.ndarray, record: Record, clusterer: Clusterer) -> Run:
    """The run as it stands after the record's latest epoch."""
    data, truth, config, last, partition = inputs.data, inputs.truth, clusterer.config, record.epoch, record.partition
    assert partition is not None and last.clustering is not None  # the first and the last epoch are always clustered
    y, known = inputs.numbered(readable, config)
    if advice := shortfall(partition.n_categories, config.n_categories):
        warnings.warn(advice, stacklevel=1)

    categories = partition.categories
    if partition.n_categories and (share := (categories[y < 0] < 0).mean()) > MANY_OUTLIERS:
        warnings.warn(
            f"{share:.0%} of the unlabelled images are outliers: their clusters have fewer than min_size="
            f"{config.min_size} images. Lower that, or threshold={config.threshold} if these features are less alike",
            stacklevel=1,
        )
    described = clusterer.describe(last.clustering, categories)
    names = category_names(known, categories.max() + 1)
    metrics: dict[str, Any] = {
        "n_categories": partition.n_categories,
        "n_categories_given": config.n_categories is not None,
        "n_clusters": int(partition.clusters.max()) + 1,
        "n_labelled": int((y >= 0).sum()),
        "n_unlabelled": int((y < 0).sum()),
        "n_outliers": int((categories < 0).sum()),
        "n_unreadable": int((~readable).sum()),
        "k": record.k,
        "n_images_for_k": record.n_images_for_k,
        "expert_k": expert_ks(record.k, config.expert_scales),
        "expert_concepts": (last.clustering.concepts.max(1) + 1).tolist(),
        "frozen_n_categories": record.rows[0]["n_categories"],
        "seconds": round(record.seconds, 1),
        **described.metrics,
    }
    if truth:
        scores = scorer(np.array(truth)[readable], y, known)(partition)
        scores |= {f"frozen_{name}": record.rows[0][name] for name in scores}
        scores |= {
            "n_classes": len(set(truth)),
            "count_error": count_error(partition.n_categories, len(set(truth))),
        }
        metrics |= {name: None if math.isnan(value) else value for name, value in scores.items()}

    trace = record.trace(readable) | {"clusters": spread(partition.clusters, readable, -1)}
    trace["labels"] = np.array([label or "" for label in data.labels], str)
    if data.contents:
        trace["digests"] = np.frombuffer(b"".join(data.contents), np.uint8).reshape(-1, 16)
    if truth:
        trace["truth"] = np.array(truth, str)
    table = assignment_table(
        data.paths, readable, labelled=y >= 0, names=names, n_known=len(known), **described.placement._asdict()
    )
    embeddings = spread(last.features.cpu().numpy(), readable, np.nan)
    per_image = described.per_image | {"categories": categories}

    if inputs.given_rows is not None:  # back into the order in which the images were given
        back = inputs.given_rows.argsort()
        readable_back = inputs.given_rows[readable].argsort()
        table = table.iloc[back].reset_index(drop=True)
        embeddings = embeddings[back]
        trace |= {name: trace[name].take(back, axis) for name, axis in IMAGE_AXIS.items() if name in trace}
        per_image = {name: array[readable_back] for name, array in per_image.items()}

    tensors = {name: torch.from_numpy(array).contiguous() for name, array in (per_image | described.arrays).items()}
    manifest = record.manifest | {"epochs": last.number}
    header = {"known": known, "new": names[len(known) :]}
    return Run(manifest, table, metrics, record.history(), trace, embeddings, tensors, header)
