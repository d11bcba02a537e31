"""The t-SNE map, on which vectors with a high cosine lie close together."""

import numpy as np
from sklearn.manifold import TSNE
from sklearn.preprocessing import minmax_scale, normalize


def tsne_map(x: np.ndarray, seed: int = 0, start: np.ndarray | None = None) -> np.ndarray:
    """Vectors [N, D] -> places [N, 2] from 0 to 1.

    `start` is an earlier map of the same images. The new map then stays like it, so that the eye can follow.
    """
    x = normalize(x.astype(np.float32))
    if len(np.unique(x, axis=0)) < 4:  # t-SNE has nothing to arrange
        return np.random.default_rng(seed).uniform(0.1, 0.9, (len(x), 2)).astype(np.float32)
    tsne = TSNE(perplexity=min(20, (len(x) - 1) / 3), max_iter=500, random_state=seed)
    if start is not None:
        tsne.set_params(init=2 * np.sqrt(len(x)) * start, early_exaggeration=1)  # about as wide as t-SNE's own maps
    return minmax_scale(tsne.fit_transform(x)).clip(0, 1)
