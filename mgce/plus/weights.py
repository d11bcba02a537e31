"""The recipe's fitted numbers: three logistic models. benchmarks/fit_plus.py prints these tables."""

import numpy as np
from scipy.special import expit

Signs = dict[str, np.ndarray | float]

# Are two categories one class? See `signs` in join.py.
JOIN = {
    "bias": 1.71,
    "cosine of the centres": 6.07,
    "links into the smaller": 1.3,
    "links within the smaller": -1.97,
    "links within the larger": -1.17,
    "one is known": -0.56,
    "cosine to another known class": -1.76,
    "size above the known classes'": 0.57,
    "tightness of the known classes": -4.08,
    "cosine among the known classes": -2.05,
}
# Do categories of one size beat the joined ones? See `signs` in balance.py.
ONE_SIZE = {
    "bias": 1.12,
    "known classes": 0.67,
    "evidence that they have one size": 1.07,
    "spread of all sizes": -2.73,
    "spread that one size leaves": -9.0,
    "modularity that it loses": -20.85,
}
# Is an image's category right? See Confidence in confidence.py.
CONFIDENCE = {
    "bias": -3.78,
    "vote": 1.36,
    "agreement": 1.18,
    "margin": 4.32,
    "agreement in the whole run": 1.63,
    "labels of its class": 0.12,
}


def chance(weights: dict[str, float], signs: Signs) -> np.ndarray:
    signs = signs | {"bias": 1}
    return expit(sum(weight * signs[name] for name, weight in weights.items()))
