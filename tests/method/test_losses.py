"""Each loss against its equation, written out with loops and with no padding."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mgce import losses

seeds = st.integers(0, 10_000)


def units(*shape):
    return F.normalize(torch.randn(*shape, dtype=torch.float64), dim=-1)


def mean(values):
    return sum(values) / len(values) if values else 0.0


def minus_log_share(h, i, positive, pool, tau):
    return -math.log(math.exp(h[i] @ h[positive] / tau) / sum(math.exp(h[i] @ h[j] / tau) for j in pool if j != i))


@given(seeds, st.integers(1, 5), st.sampled_from([(0.07, 1.0), (1.0, 0.07)]))
def test_eq_1(seed, size, taus):
    torch.manual_seed(seed)
    h, y, rows = units(2 * size, 6), torch.randint(-1, 2, (size,)).repeat(2), range(2 * size)
    labelled = [i for i in rows if y[i] >= 0]
    first = mean([minus_log_share(h, i, (i + size) % (2 * size), rows, taus[0]) for i in rows])
    second = mean(
        [
            mean([minus_log_share(h, i, q, labelled, taus[1]) for q in labelled if q != i and y[q] == y[i]])
            for i in labelled
        ]
    )
    assert losses.contrastive_loss(h, y, 0.35, *taus).item() == pytest.approx(0.65 * first + 0.35 * second)


@given(seeds)
def test_eq_2_to_4(seed):
    torch.manual_seed(seed)
    cosines, y = units(8, 5).requires_grad_(), torch.tensor([0, -1, 2, 4] * 2)
    p, q = (cosines / 0.1).softmax(-1), (cosines.detach() / 0.04).softmax(-1)
    supervised = mean([-p[i, y[i]].log() for i in range(8) if y[i] >= 0])
    distilled = mean([-(q[(i + 4) % 8] * p[i].log()).sum() for i in range(8)]) + 2 * (p.mean(0) * p.mean(0).log()).sum()
    ours = losses.supervised_classification(cosines, y, 0.1), losses.self_distillation(cosines, 0.1, 0.04, 2)
    torch.testing.assert_close(losses.classification_loss(ours[0], None, 0.35), 0.35 * supervised)
    pair = losses.classification_loss(*ours, 0.35), 0.65 * distilled + 0.35 * supervised
    torch.testing.assert_close(*pair)
    torch.testing.assert_close(*(torch.autograd.grad(loss, cosines)[0] for loss in pair))


def experts(seed, counts=(4, 7, 2)):
    """Padded arguments. The padding is random, so that a leak would show."""
    torch.manual_seed(seed)
    live = torch.arange(8) < torch.tensor(counts)[:, None]
    concepts = torch.stack([torch.randint(-1, count, (6,)) for count in counts])
    return units(len(counts), 6, 5), units(len(counts), 8, 5), live, concepts


@given(seeds)
def test_eq_11_14_15(seed):
    v, mu, live, concepts = experts(seed)
    expected = sum(
        mean(
            [-(mu[r][live[r]] @ v[r, i] / 0.05).softmax(0)[c].log().item() for i, c in enumerate(concepts[r]) if c >= 0]
        )
        for r in range(3)
    )
    assert losses.multi_expert_loss(losses.concept_loss(v, mu, live, concepts, 0.05)).item() == pytest.approx(expected)


def kl(p, q):
    return (p * (p / q).log()).sum().item()


@pytest.mark.parametrize("alignment", ["softmax", "literal", "authors"])
@given(seed=seeds)
def test_eq_16_to_19(alignment, seed):
    v, mu, live, concepts = experts(seed)

    def divergence(r, i):
        first, other = mu[0][live[0]], mu[r][live[r]]
        m = torch.tensor([[F.cosine_similarity(a, b, dim=0) for b in first] for a in other])
        torch.testing.assert_close(losses.alignment_matrix(3 * other, first), m)
        cos_1, cos_r = first @ v[0, i], other @ v[r, i]
        if alignment == "authors":
            p, q = cos_1.softmax(0), (cos_r @ m).softmax(0)
            return (kl(p, q.softmax(0)) + kl(q, p.softmax(0))) / 2
        if alignment == "softmax":
            p, q = (cos_1 / 0.05).softmax(0), ((cos_r / 0.05).softmax(0) @ m / 0.05).softmax(0)
        else:
            p, q = cos_1.softmax(0), F.normalize((cos_r.softmax(0) @ m).clamp(min=1e-6), p=1, dim=0)
        return (kl(p, q) + kl(q, p)) / 2

    expected = sum(mean([divergence(r, i) for i in range(6) if min(concepts[[0, r], i]) >= 0]) for r in (1, 2))
    assert losses.collaborative_loss(v, mu, live, concepts, 0.05, alignment).item() == pytest.approx(expected)


def test_eq_20():
    assert losses.total_loss(losses.instance_loss(1.0, 2.0), 20.0, 30.0, 0.1) == 8.0


@pytest.mark.parametrize("y", [[-1, -1, -1, -1], [0, -1, -1, -1], [0, 1, 2, 3]])
def test_no_label_or_no_positive_gives_zero(y):
    h = units(4, 3).float().requires_grad_()
    loss = losses.supervised_contrastive(h, torch.tensor(y), 0.07)
    loss = loss + losses.supervised_classification(h, torch.full((4,), -1), 0.1)
    loss.backward()
    assert loss == 0
    assert not h.grad.any()


@pytest.mark.parametrize("alignment", ["softmax", "literal", "authors"])
def test_no_concept_gives_zero(alignment):
    v, mu, live, concepts = experts(0, (0, 0, 0))
    v = v.float().requires_grad_()
    arguments = v, torch.zeros_like(mu).float(), live, concepts, 0.05
    loss = losses.concept_loss(*arguments).sum() + losses.collaborative_loss(*arguments, alignment)
    loss.backward()
    assert loss == 0
    assert not v.grad.any()
