"""Some CLIP weights were trained with QuickGELU, and timm builds that only under a name of its own."""

GELU = "+gelu"  # after the name of such weights, it means that they run with GELU all the same


def as_trained(backbone: str) -> str:
    """NAME or NAME=FILE, under timm's quickgelu name if timm says that these weights need it."""
    name, sign, file = backbone.partition("=")
    if "_clip_" not in name or "quickgelu" in name:
        return backbone
    import timm  # late, so that `mgce --help` answers at once

    try:
        described = timm.get_pretrained_cfg(name)
    except RuntimeError:  # a tag that this model does not have
        return backbone
    if not described or "quickgelu" not in str(described.notes):
        return backbone
    return f"{described.architecture.replace('_clip_', '_clip_quickgelu_')}.{described.tag}{sign}{file}"


def with_gelu(backbone: str) -> str:
    """The same weights as a run of 0.2.0 had them."""
    name, sign, file = as_trained(backbone).partition("=")
    return name.replace("_quickgelu", "") + GELU + sign + file if "_clip_quickgelu_" in name else backbone
