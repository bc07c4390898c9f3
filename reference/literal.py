"""The papers' equations as they are written: one episode, every tuple and every prototype built.

These functions borrow a head's weights and none of its arithmetic. The benchmarks time them as the peer.
"""

from itertools import combinations, product

import torch
from torch.nn import functional as F


def with_position(tokens, dropout=0.0):
    length, dim = tokens.shape[-2:]
    columns = torch.arange(dim, device=tokens.device)
    angles = torch.arange(length, device=tokens.device)[:, None] / 10_000 ** (2 * (columns // 2) / dim)
    return F.dropout(tokens + 0.1 * torch.where(columns % 2 == 0, angles.sin(), angles.cos()), dropout)


def tuples_of(frames, size):
    """`[..., frame, dim]` to `[..., tuple, size * dim]`."""
    chosen = torch.tensor(list(combinations(range(frames.shape[-2]), size)), device=frames.device)
    return frames.index_select(-2, chosen.flatten()).unflatten(-2, chosen.shape).flatten(-2)


def whole(tuple_map):
    """The weight and bias of the one layer over concatenated frames."""
    return torch.cat([layer.weight for layer in tuple_map.positions], 1), tuple_map.positions[0].bias


def cross_attend(module, support, query, dropout):
    """Query values `[query, tuple, width]` and their prototypes `[query, way, tuple, width]`."""
    support, query = (tuples_of(with_position(clips, dropout), module.size) for clips in (support, query))
    key, value = whole(module.key), whole(module.value)
    support_keys, query_keys = (module.norm(F.linear(clips, *key)) for clips in (support, query))
    support_values, query_values = (F.linear(clips, *value) for clips in (support, query))
    prototypes = [
        (query_keys @ keys.flatten(0, 1).T / module.width**0.5).softmax(-1) @ values.flatten(0, 1)
        for keys, values in zip(support_keys, support_values, strict=True)
    ]
    return query_values, torch.stack(prototypes, 1)


def attention(module, queries, tokens):
    weights, biases = module.in_proj_weight.chunk(3), module.in_proj_bias.chunk(3)
    q, k, v = (
        F.linear(x, w, b).unflatten(-1, (module.num_heads, -1)).transpose(-2, -3)
        for x, w, b in zip((queries, tokens, tokens), weights, biases, strict=True)
    )
    return module.out_proj(((q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v).transpose(-2, -3).flatten(-2))


def split_at_axes(visual, vectors):
    """Return the coordinates along a narrow head's principal axes, and what they leave out."""
    coordinates = vectors @ visual.axes.axes.T
    return coordinates, vectors - coordinates @ visual.axes.axes


def semantic_enhancer(head, text):
    """Return the text prototypes, and their residuals if the head is narrow."""
    se, residual = head.se, None
    if head.matcher.frozen:
        centred = F.normalize(text, dim=-1) - F.normalize(text, dim=-1).mean(0)
        text = F.normalize(centred, dim=-1) * text.shape[-1] ** 0.5
    if head.splits_text:
        text, residual = split_at_axes(head.matcher, text)
        residual = residual * se.log_gain.exp()
    if head.settings.se != "none":
        change = se.mlp(text) if head.settings.se == "mlp" else attention(se.attention, text, text)
        text = text * head.matcher.frozen + change
    return se.out(text) * se.log_gain.exp(), residual


def fuse(head, visual, text):
    """MPE, for `visual [query, way, tuple, width]` and `text [way, width]`."""
    kind, share, inflated = head.settings.mpe, head.settings.text_share, text[None, :, None].expand_as(visual)
    average = (1 - share) * visual + share * text[:, None]
    if kind == "average":
        return average
    if kind == "attention":
        learned = attention(head.mpe.attention, visual, torch.cat([visual, inflated[:, :, :1]], 2))
    elif kind == "concat-mlp":
        learned = head.mpe.mlp(torch.cat([visual, inflated], -1))
    else:
        learned = torch.cat([head.mpe.visual(visual), head.mpe.text(inflated)], -1)
    return average * head.matcher.frozen + learned


def enrich(head, patches):
    """STRM's frames before its mixer, and after."""
    own, mixer = head.patches, head.mixer
    patches = with_position(patches)
    patches = patches + own.gate * (own.query(patches) @ own.key(patches).mT).softmax(-1) @ own.value(patches)
    before = (patches + own.mlp(patches)).mean(-2)
    frames = with_position(before)
    frames = frames + mixer.across(frames.mT).mT
    return before, frames + mixer.within(frames)


def nearest_pairs(head, support, query):
    """STRM's auxiliary score."""
    distances = []
    for module, layer in zip(head.attentions, head.auxiliary, strict=True):
        shown, asked = (F.linear(tuples_of(clips, module.size), *whole(layer)).relu() for clips in (support, query))
        gaps = [(asked[:, :, None] - own.flatten(0, 1)).square().sum(-1).amin(-1) for own in shown]
        distances.append(torch.stack(gaps, 1).clamp_min(1e-6).sqrt().mean(-1))
    return -torch.stack(distances).mean(0)


def episode(head, support, query, text=None, dropout=0.0):
    """Logits `[query, way]` and mean prototypes `[query, way, size, width]` of any head of the TRX family.

    `support` is `[way, shot, frame, (patch,) dim]`, and `text` is `[way, dim]`.
    """
    visual = getattr(head, "matcher", head)
    if visual.frozen:
        support, query = (
            (F.normalize(x, dim=-1) - visual.standardise.mean) * visual.standardise.gain for x in (support, query)
        )
    auxiliary = 0
    if head.needs == ("patches",):
        (support_before, support), (query_before, query) = enrich(visual, support), enrich(visual, query)
        auxiliary = 0.1 * nearest_pairs(visual, support_before, query_before)
    text, text_residual = semantic_enhancer(head, text) if head.needs_text else (None, None)
    if text is not None and head.settings.mpe == "feature":
        support, text = (1 - head.settings.text_share) * support + head.settings.text_share * text[:, None, None], None
    if visual.axes:
        (support, support_residual), (query, query_residual) = (split_at_axes(visual, x) for x in (support, query))
        class_residual = support_residual.mean((1, 2))
        if text is not None:
            class_residual = (1 - head.settings.text_share) * class_residual + head.settings.text_share * text_residual
    distances, means = [], []
    for module in visual.attentions:
        values, prototypes = cross_attend(module, support, query, dropout)
        prototypes = prototypes if text is None else fuse(head, prototypes, text)
        if visual.axes:
            values = torch.cat([values, query_residual.mean(1, keepdim=True).expand(-1, module.tuples, -1)], -1)
            prototypes = torch.cat([prototypes, class_residual[:, None].expand(*prototypes.shape[:-1], -1)], -1)
        distances.append((values[:, None] - prototypes).square().sum(-1).mean(-1))
        means.append(prototypes.mean(2))
    return auxiliary - torch.stack(distances).mean(0) * visual.log_scale.exp(), torch.stack(means, 2)


def soft_path(distances, smoothing):
    """OTAM's recurrence for `[..., row, column]`, cell by cell, after a column of zeros is added at each end."""
    padded = F.pad(distances, (1, 1))
    rows, columns = padded.shape[-2:]
    cost = {}
    for row, column in product(range(rows), range(columns)):
        before = [(row - 1, column - 1), (row, column - 1), *[(row - 1, column)] * (column in (0, columns - 1))]
        earlier = [cost[cell] for cell in before if cell in cost]
        least = -smoothing * (-torch.stack(earlier) / smoothing).logsumexp(0) if earlier else 0
        cost[row, column] = padded[..., row, column] + least
    return cost[rows - 1, columns - 1]


def aligned(query, support, smoothing):
    """`[query, support]`: the two directions' soft paths through the cosine distances of the clips' frames."""
    distances = 1 - torch.einsum("qid,sjd->qsij", F.normalize(query, dim=-1), F.normalize(support, dim=-1))
    return soft_path(distances, smoothing) + soft_path(distances.mT, smoothing)


def standardised(head, frames):
    return (F.normalize(frames, dim=-1) - head.standardise.mean) * head.standardise.gain if head.frozen else frames


def otam(head, support, query, text=None):
    """Logits `[query, way]`: the mean distance to each class's clips."""
    support, query = (standardised(head, clips) for clips in (support, query))
    if head.frozen:
        support, query = (clips + F.linear(clips, *head.adapter.parameters()) for clips in (support, query))
    distances = aligned(query, support.flatten(0, 1), head.settings.smoothing).unflatten(1, support.shape[:2]).mean(2)
    return -distances * (head.log_scale.exp() if head.frozen else 1)


def clip_fsar(head, support, query, text):
    """Logits `[query, way]`, from each class's mean prompt `text [way, dim]`."""
    layer, frames, token = head.transformer, query.shape[1], text

    def transform(tokens):
        qkv = F.linear(layer.norm(tokens), layer.qkv.weight).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (8, -1)).transpose(1, 2) for part in qkv)
        mixed = ((q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v).transpose(1, 2).flatten(2)
        tokens = tokens + F.linear(mixed, *layer.out.parameters())
        return tokens + F.linear(F.gelu(F.linear(tokens, *layer.expand.parameters())), *layer.contract.parameters())

    if head.frozen:
        token = F.normalize(text - text.mean(0), dim=-1) * text.shape[-1] ** 0.5
    prototypes = transform(torch.cat([standardised(head, support).mean(1), token[:, None]], 1))[:, :frames]
    few_shot = -aligned(transform(standardised(head, query)), prototypes, 0.5) * head.log_scale.exp()
    video_text = torch.cosine_similarity(query.mean(1)[:, None], text, -1) * head.log_text_scale.exp()
    return head.settings.beta * video_text + (1 - head.settings.beta) * few_shot
