"""The recipe plus, as a clusterer. It enters a run through the seam that is open to anyone.

It clusters the V duplicate groups of the N images, most of which are one image. So a Clustering's space and modules
have V rows, and only its concepts have N.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import Tensor

from mgce.beyond import open_set
from mgce.beyond.balance import balance
from mgce.beyond.confidence import Confidence, overlap
from mgce.beyond.duplicates import Duplicates, find_duplicates
from mgce.beyond.hidden_k import SMALLEST_K, k_from_labels, lower_k
from mgce.beyond.placer import PlusPlacer, stored_metric
from mgce.beyond.polish import polish, renumber
from mgce.beyond.positives import draw_positives
from mgce.beyond.rule import Rule, apply_rule, choose_rule, join_or_split_to
from mgce.beyond.space import Space, anchor, fit_metric, label_agreement, make_space
from mgce.cluster.choose_k import LARGEST_K
from mgce.cluster.communities import by_size
from mgce.cluster.naming import name_clusters
from mgce.cluster.neighbours import unit
from mgce.experts import Clustering, algorithm_1, expert_ks, semi_infomap_each
from mgce.inference import Partition, count_categories, find_categories
from mgce.seams.clusterer import Clusterer
from mgce.seams.placer import Description, Placement

COARSE, FINE = 0.6, 1.6  # these granularities, as multiples of the number of new categories


class Plus(Clusterer):
    placer = PlusPlacer
    sorts_images = True
    uses_training = True  # whether the latest clustering did

    @cached_property
    def duplicates(self) -> Duplicates:
        return find_duplicates(unit(self.frozen.float().cpu().numpy()), self.y, self.config)

    @cached_property
    def frozen_vectors(self) -> np.ndarray:
        return self._pooled(self.frozen.float())

    @cached_property
    def p_values(self) -> np.ndarray:
        return open_set.p_values(self.frozen_vectors, self.duplicates.y, self.config)

    def k(self, z: Tensor) -> tuple[int, list[list[float]]]:
        config, x, y = self.config, self.frozen_vectors, self.duplicates.y
        if config.k != "auto":
            return config.k, []
        if not config.hide_classes:
            return algorithm_1(make_space(x, y, LARGEST_K, config).table, y, config)
        k = k_from_labels(x, y, config)
        return lower_k(make_space(x, y, k, config), y, k, config), []

    def concepts(self, z: Tensor, v: Tensor, k: int) -> Clustering:
        config, y = self.config, self.duplicates.y
        ks = expert_ks(k, config.expert_scales)
        features = [self._pooled(x) for x in v] if config.graph_on == "projection" else [self._better_features(z)]
        spaces = [make_space(x, y, max(ks), config) for x in features]  # one for each expert, or one for all
        modules = semi_infomap_each(spaces, ks, y, config)
        concepts = [by_size(own, config.min_concept_size) for own in modules]
        if config.polish:
            concepts = self._refined(spaces * (len(ks) // len(spaces)), concepts, k)
        first = spaces[0]._replace(table=spaces[0].table.first(ks[0]))
        return Clustering(np.stack(concepts)[:, self.duplicates.group_of], first, modules[0])

    def partners(self, concepts: np.ndarray, epoch: int) -> np.ndarray:
        if not self.config.mates:
            return super().partners(concepts, epoch)
        return draw_positives(self.y, concepts[0], np.random.default_rng([self.config.seed, epoch, 1]))

    def categories(self, clustering: Clustering) -> Partition:
        config, space, y = self.config, clustering.space, self.duplicates.y
        group_of = self.duplicates.group_of
        has_rule = config.join or config.balance
        if not config.polish and (self._given_count or not has_rule):  # nothing is left but the paper's inference
            paper = find_categories(clustering, y, replace(config, n_categories=self._given_count))
            return Partition(paper.clusters[group_of], paper.categories[group_of], paper.n_categories)

        clusters, rule = self._clusters_and_rule(clustering)
        if self._given_count:
            has_few_clusters = clusters.max() < 1.5 * self._given_count
            if config.join and rule.is_long_tail and has_few_clusters:
                # Splitting up to K would cut the large classes. Joining small pieces down to K finds the rare ones.
                (modules,) = semi_infomap_each([space], [SMALLEST_K], y, config)
                clusters = by_size(modules, config.min_size)
            found = self._with_count_given(space, clusters, rule, self._given_count)
        else:
            found = self._with_count_unknown(space, clusters, rule)
            if config.doubt:
                found = open_set.reject_unfamiliar(space, y, found, self.p_values, config.min_size)
            # A large duplicate group, of blank frames say, is no outlier. Each gets the next unused number.
            is_large = (found < 0) & (np.bincount(group_of) >= config.min_size)
            found = np.where(is_large, found.max() + is_large.cumsum(), found)
        return Partition(clusters[group_of], renumber(found[group_of], y), count_categories(found))

    def describe(self, clustering: Clustering, categories: np.ndarray) -> Description:
        config, space, duplicates = self.config, clustering.space, self.duplicates
        y, group_of = duplicates.y, duplicates.group_of
        found = categories[duplicates.first]  # [V]
        frozen_metric = fit_metric(self.frozen_vectors, y, config)
        whitened = frozen_metric.whiten(self.frozen_vectors)

        # How far each image's category comes back at the other experts' k.
        _, rule = self._clusters_and_rule(clustering)
        others = []
        for concepts in clustering.concepts[1:, duplicates.first]:
            if self._given_count:
                others.append(self._with_count_given(space, concepts, rule, self._given_count))
            else:
                others.append(self._with_count_unknown(space, concepts, rule))
        agreement = np.mean([overlap(found, other) for other in others or [found]], 0)
        judge = Confidence(whitened, found, y >= 0)
        confidence = judge(whitened, found, space.unsmoothed_table, agreement, are_members=True)

        placement = Placement(categories, confidence[group_of])
        per_image = {"vectors": space.unsmoothed[group_of].astype(np.float16), "agreement": agreement[group_of]}
        arrays = stored_metric("metric", space.metric) | stored_metric("frozen_metric", frozen_metric)
        arrays |= {"bar": np.array([space.threshold]), "uses_training": np.array([self.uses_training])}
        if config.duplicates:
            placement = placement._replace(groups=duplicates.shown)
            per_image |= {"voices": group_of, "groups": duplicates.shown}
            arrays["radius"] = np.array([duplicates.radius])
        if config.doubt:
            novelty = open_set.Novelty(whitened, y >= 0, found >= 0).of_members()
            placement = placement._replace(novelty=novelty[group_of])
            per_image["fitted_categories"] = categories.copy()
            arrays["familiar"] = np.array([open_set.familiarity_threshold(self.frozen_vectors, y, found, config)])
        return Description(placement, per_image, arrays, {"one_size": rule.n_categories is not None})

    def _refined(self, spaces: list[Space], concepts: list[np.ndarray], k: int) -> list[np.ndarray]:
        """Each expert's concepts [V], polished and then joined or balanced, by the first expert's rule."""
        config, y = self.config, self.duplicates.y
        pieces = [polish(space, y, own) for space, own in zip(spaces, concepts, strict=True)]
        rule = choose_rule(spaces[0], y, pieces[0], k, config)
        if rule.n_categories:  # one size would make all experts alike, so only the first gets it
            return [apply_rule(spaces[0], y, pieces[0], rule, config), *pieces[1:]]
        return [apply_rule(space, y, own, rule, config) for space, own in zip(spaces, pieces, strict=True)]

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

    @cached_property
    def _given_count(self) -> int | None:
        """K, if it is given, as far as there are images that are no duplicates of each other."""
        if self.config.n_categories is None:
            return None
        y = self.duplicates.y
        n_known, n_unlabelled = y.max() + 1, (y < 0).sum()
        return min(self.config.n_categories, n_known + n_unlabelled)

    def _pieces(self, space: Space, clusters: np.ndarray) -> np.ndarray:
        y = self.duplicates.y
        return polish(space, y, clusters) if self.config.polish else np.where(y >= 0, y, name_clusters(clusters, y))

    def _clusters_and_rule(self, clustering: Clustering) -> tuple[np.ndarray, Rule]:
        config, space, y = self.config, clustering.space, self.duplicates.y
        clusters = find_categories(clustering, y, replace(config, n_categories=None)).clusters
        k = space.table.ids.shape[1] + 1
        return clusters, choose_rule(space, y, self._pieces(space, clusters), k, config)

    def _with_count_given(self, space: Space, clusters: np.ndarray, rule: Rule, count: int) -> np.ndarray:
        """Infomap's clusters [V] -> exactly `count` categories [V]"""
        y = self.duplicates.y
        pieces = self._pieces(space, clusters)
        if rule.n_categories:  # they have one size
            return join_or_split_to(space, y, balance(space.vectors, y, pieces, count), rule, count)
        if self.config.join and pieces.max() >= count:  # there are pieces to spare
            return join_or_split_to(space, y, pieces, rule, count)
        return polish(space, y, clusters, count)

    def _with_count_unknown(self, space: Space, clusters: np.ndarray, rule: Rule) -> np.ndarray:
        """Infomap's clusters [V] -> categories [V], as many as the rule and the granularity ask for."""
        config, y = self.config, self.duplicates.y
        pieces = self._pieces(space, clusters)
        categories = apply_rule(space, y, pieces, rule, config)
        n_known = y.max() + 1
        n_new = categories.max() + 1 - n_known
        if config.granularity == "fine":
            return join_or_split_to(space, y, pieces, rule, n_known + int(np.ceil(max(n_new, 1) * FINE)))
        if config.granularity == "coarse" and n_new > 1:
            return join_or_split_to(space, y, categories, rule, n_known + int(n_new * COARSE))
        return categories
