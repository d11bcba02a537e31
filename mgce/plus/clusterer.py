"""The recipe plus, as a clusterer. It enters a run through the seam that is open to anyone.

It clusters the V duplicate groups of the N images, most of which are one image. So a Clustering's space and modules
have V rows, and only its concepts have N.
"""

from functools import cached_property

import numpy as np
from numpy.random import Generator
from torch import Tensor

from mgce.cluster.choose_k import LARGEST_K
from mgce.cluster.communities import by_size
from mgce.cluster.neighbours import unit
from mgce.experts import Clustering, algorithm_1, expert_ks, semi_infomap_each
from mgce.inference import Partition, count_categories, name_clusters
from mgce.plus import balance, open_set
from mgce.plus.confidence import Confidence, overlap
from mgce.plus.duplicates import Duplicates, find_duplicates
from mgce.plus.join import join, one_class, polish, renumber, split_to
from mgce.plus.placer import PlusPlacer, stored_metric
from mgce.plus.space import Space, anchor, fit_metric, label_agreement, make_space, plausible_labels
from mgce.plus.weights import CONFIDENCE, ONE_SIZE, chance
from mgce.seams.clusterer import Clusterer, Description, Placement

PIECE_K = 6  # so small that a class of six images is a piece of its own
GRANULARITY = {"coarse": 0.6, "fine": 1.6}  # multiples of the number of new categories


class Plus(Clusterer):
    placer = PlusPlacer
    sorts_images = True
    uses_training = True  # whether the latest clustering did
    one_size = False  # whether its first expert took all categories to have one size

    @cached_property
    def duplicates(self) -> Duplicates:
        return find_duplicates(unit(self.frozen.float().cpu().numpy()), self.y, self.config)

    @cached_property
    def frozen_vectors(self) -> np.ndarray:
        return self._pooled(self.frozen.float())

    @cached_property
    def labels(self) -> np.ndarray:
        """[V] those that the clustering goes by. In the result, every labelled image has its class."""
        return plausible_labels(self.frozen_vectors, self.duplicates.y)

    @cached_property
    def p_values(self) -> np.ndarray:
        return open_set.p_values(self.frozen_vectors, self.duplicates.y, self.config)

    def k(self, z: Tensor) -> tuple[int, list[list[float]]]:
        config, x, y = self.config, self.frozen_vectors, self.duplicates.y
        if config.k != "auto":
            return config.k, []
        if config.join:
            return PIECE_K, []
        return algorithm_1(make_space(x, y, LARGEST_K, config).table, y, config)

    def concepts(self, z: Tensor, v: Tensor, k: int) -> Clustering:
        config, y = self.config, self.labels
        ks = expert_ks(k, config.expert_scales)
        features = [self._pooled(x) for x in v] if config.graph_on == "projection" else [self._better_features(z)]
        spaces = [make_space(x, y, max(ks), config) for x in features]  # one for each expert, or one for all
        modules = semi_infomap_each(spaces, ks, y, config)
        reference, self.one_size = self._sort(spaces[0], modules[0])
        others = [self._sort(spaces[e % len(spaces)], modules[e], self.one_size)[0] for e in range(1, len(ks))]
        concepts = np.stack([reference, *others])
        first = spaces[0]._replace(table=spaces[0].table.first(ks[0]))
        given = self.duplicates.y
        return Clustering(np.where(given >= 0, given, concepts)[:, self.duplicates.group_of], first, modules[0])

    def partners(self, concepts: np.ndarray, epoch: int) -> np.ndarray:
        if not self.config.mates:
            return super().partners(concepts, epoch)
        return draw_positives(self.y, concepts[0], np.random.default_rng([self.config.seed, epoch, 1]))

    def categories(self, clustering: Clustering) -> Partition:
        config, space, y = self.config, clustering.space, self.duplicates.y
        group_of = self.duplicates.group_of
        found = clustering.concepts[0, self.duplicates.first]
        if config.n_categories is None:
            if config.granularity != "medium":
                found = np.where(y >= 0, y, self._with_granularity(space, clustering.modules, found))
            if config.doubt:
                found = open_set.reject_unfamiliar(space, y, found, self.p_values, config.min_size)
            # A large duplicate group, of blank frames say, is no outlier. Each gets the next unused number.
            is_large = (found < 0) & (np.bincount(group_of) >= config.min_size)
            found = np.where(is_large, found.max() + is_large.cumsum(), found)
        clusters = by_size(clustering.modules, config.min_size)
        return Partition(clusters[group_of], renumber(found[group_of], y), count_categories(found))

    def describe(self, clustering: Clustering, categories: np.ndarray) -> Description:
        config, space, duplicates = self.config, clustering.space, self.duplicates
        y, group_of = duplicates.y, duplicates.group_of
        found = categories[duplicates.first]  # [V]
        frozen_metric = fit_metric(self.frozen_vectors, y, config)
        whitened = frozen_metric.whiten(self.frozen_vectors)

        # How far each image's category comes back at the other experts' k.
        others = list(clustering.concepts[1:, duplicates.first])
        agreement = np.mean([overlap(found, other) for other in others or [found]], 0)
        judge = Confidence(whitened, found, y >= 0, agreement, CONFIDENCE)
        confidence = judge(whitened, found, space.unsmoothed_table, agreement, are_members=True)

        placement = Placement(categories, confidence[group_of])
        per_image = {"vectors": space.unsmoothed[group_of].astype(np.float16), "agreement": agreement[group_of]}
        arrays = stored_metric("metric", space.metric) | stored_metric("frozen_metric", frozen_metric)
        arrays |= {"bar": np.array([space.threshold]), "uses_training": np.array([self.uses_training])}
        arrays |= {f"confidence.{sign}": np.array([weight]) for sign, weight in CONFIDENCE.items()}
        if config.duplicates:
            placement = placement._replace(groups=duplicates.shown)
            per_image |= {"voices": group_of, "groups": duplicates.shown}
            arrays["radius"] = np.array([duplicates.radius])
        if config.doubt:
            novelty = open_set.Novelty(whitened, y >= 0, found >= 0).of_members(space.unsmoothed_table.ids)
            placement = placement._replace(novelty=novelty[group_of])
            per_image["fitted_categories"] = categories.copy()
            arrays["familiar"] = np.array([open_set.familiarity_threshold(self.frozen_vectors, y, found, config)])
        return Description(placement, per_image, arrays, {"one_size": self.one_size})

    def _sort(self, space: Space, modules: np.ndarray, may_have_one_size: bool = True) -> tuple[np.ndarray, bool]:
        """The rule. Infomap's modules [V] -> categories [V], and whether they were given one size."""
        config, y = self.config, self.labels
        count = config.n_categories and min(config.n_categories, y.max() + 1 + (y < 0).sum())
        pieces = self.pieces(space, modules)
        found = self.joined(space, pieces, count)
        one_size = False
        if config.balance and may_have_one_size and found.max() > 0 and (count or y.max() >= 0):
            balanced = balance.balance(space, y, pieces, found, count)
            if one_size := bool(chance(ONE_SIZE, balance.signs(space, y, found, balanced)) > 0.5):
                found = balanced
        return split_to(space, y, found, count) if count else found, one_size

    def pieces(self, space: Space, modules: np.ndarray) -> np.ndarray:
        """The modules [V] that hold a class's labels become one piece. An isolated image is in none."""
        y = self.labels
        pieces = np.where(y >= 0, y, name_clusters(modules, y))
        return renumber(np.where(space.outliers, -1, pieces), y)

    def joined(self, space: Space, pieces: np.ndarray, count: int | None = None) -> np.ndarray:
        """Pieces [V] -> categories [V], and no more than `count`. Without it, a small new one is dissolved."""
        config, y = self.config, self.labels
        found = join(space, y, pieces, one_class, count) if config.join or count else pieces
        if not count:
            found = np.where((found > y.max()) & (by_size(found, config.min_size) < 0), -1, found)
        return polish(space, y, found) if config.polish else found

    def _with_granularity(self, space: Space, modules: np.ndarray, found: np.ndarray) -> np.ndarray:
        y, factor = self.labels, GRANULARITY[self.config.granularity]
        n_known = y.max() + 1
        n_new = max(found.max() + 1 - n_known, 1)
        if factor < 1:
            return join(space, y, found, one_class, n_known + max(int(n_new * factor), 1))
        count = n_known + int(np.ceil(n_new * factor))
        return split_to(space, y, join(space, y, self.pieces(space, modules), one_class, count), count)

    def _pooled(self, features: Tensor) -> np.ndarray:
        return self.duplicates.pool(unit(features.cpu().numpy()))

    def _better_features(self, z: Tensor) -> np.ndarray:
        """The trained features [V, D], unless the frozen ones keep the labelled classmates together better."""
        frozen, y = self.frozen_vectors, self.duplicates.y
        x = unit(z.cpu().numpy())
        if self.config.anchor:
            x = anchor(x, unit(self.frozen.float().cpu().numpy()))
        x = self.duplicates.pool(x)
        self.uses_training = not self.config.epochs or label_agreement(x, y) >= label_agreement(frozen, y)
        return x if self.uses_training else frozen


def draw_positives(y: np.ndarray, concepts: np.ndarray, rng: Generator) -> np.ndarray:
    """A labelled image gets a labelled classmate, and any other an image of its concept. y, concepts [N] -> [N]

    A second crop costs another pass of the trunk, and shows the same pose. Another image is in the bank already.
    """
    return np.where(y >= 0, _next_in_ring(y, rng), _next_in_ring(concepts, rng))


def _next_in_ring(groups: np.ndarray, rng: Generator) -> np.ndarray:
    """Each group stands in a ring, in random order. An image that is alone, or in no group (-1), gets itself."""
    following = np.arange(len(groups))
    order = np.lexsort((rng.random(len(groups)), groups))
    order = order[groups[order] >= 0]
    for ring in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        following[ring] = np.roll(ring, 1)
    return following
