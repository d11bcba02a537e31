"""What this machine has: libraries, and a device. torch is imported late, so that `mgce --help` answers at once."""

import warnings
from collections.abc import Mapping
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any

CLUSTER = "a card of 80 GB"  # the device that a job is planned for, since a login node cannot see the job's own
NO_FAISS = "search='faiss' needs faiss: pip install faiss-cpu (or faiss-gpu), or leave search at auto"
_VIEW_BYTES = {"dinov2-base": 257 * 768 * 2, "dinov2-small": 257 * 384 * 2}  # in the bank, at 224 pixels
_BANK_SHARE = 0.64  # of a card's memory. A bank moves there if it takes under 0.7 of what is free
_USUAL_IMAGES = 8_200  # CUB, Aircraft and Cars have no more
LIBRARIES = ("mgce", "torch", "timm", "infomap", "numpy", "pillow", "faiss")
_BUILDS = {"faiss": ("faiss-gpu", "faiss-cpu", "faiss")}


def settle(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings `device`, `precision` and `mps`, with what was left open decided for this machine."""
    asked = str(given.get("device", "auto"))
    precision = given.get("precision", "auto")
    device = find_device(asked)
    if given.get("search") == "faiss" and not find_spec("faiss"):
        raise ValueError(NO_FAISS)
    if precision == "auto":
        precision = "bfloat16" if has_bfloat16(device) else "float32" if device == "cpu" else "float16"
    mps = given.get("mps", asked != "cpu") and device == "cpu" and _has_mps()
    return {"device": device, "precision": precision, "mps": mps}


def find_device(name: str) -> str:
    """What trains. Apple's GPU runs the frozen trunk alone, so with `mps` that is the CPU."""
    import torch

    if name == "cpu" or (name == "mps" and _has_mps()):
        return "cpu"
    faults = card_faults()
    if name == "auto":
        usable = [card for card, fault in faults.items() if not fault]
        if faults and not usable:
            warnings.warn(f"{faults['cuda']}. The CPU is used", stacklevel=1)
        return usable[0] if usable else "cpu"
    if name not in faults:
        present = ["cpu", *faults, "mps"] if _has_mps() else ["cpu", *faults]
        raise ValueError(f"device {name!r} is not available: torch {torch.__version__} finds {', '.join(present)}")
    if faults[name]:
        raise ValueError(faults[name])
    return name


def card_faults() -> dict[str, str]:
    """For each name of a card of this machine, why torch cannot use it, or nothing if it can."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch says the same in a dozen lines
        cards = [f"cuda:{i}" for i in range(torch.cuda.device_count())]  # it counts them even if it cannot start CUDA
        return {card: _fault(card) for card in ["cuda", *cards]} if cards else {}


def has_bfloat16(device: str) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is far slower than float32."""
    import torch

    if device == "cpu":  # an older torch does not say
        return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cuda.get_device_capability(device)[0] >= 8


def bank_room(card: str) -> float:
    """The bytes of a card's memory that banks may take."""
    import torch

    return _BANK_SHARE * (85e9 if card == CLUSTER else torch.cuda.get_device_properties(card).total_memory)


def card_defaults(device: str, n_images: int | None = None) -> dict[str, Any]:
    """DINOv2-B and 8 views, cut until the bank fits on the card. Each view is seen in 25 epochs. None on a CPU."""
    if device == "cpu":
        return {}
    room = bank_room(device) / (n_images or _USUAL_IMAGES)  # for each image
    backbone = "dinov2-base" if 2 * _VIEW_BYTES["dinov2-base"] <= room else "dinov2-small"
    views = min(max(int(room / _VIEW_BYTES[backbone]), 2), 8)
    return {"backbone": backbone, "views": views, "epochs": 25 * views}


def _fault(card: str) -> str:
    import torch

    if not torch.cuda.is_available():
        return (
            f"torch {torch.__version__} cannot start CUDA {torch.version.cuda} with this machine's NVIDIA driver: "
            "CUDA 13 needs driver 580 or newer, and pytorch.org has builds for the version that nvidia-smi shows"
        )
    major, minor = torch.cuda.get_device_capability(card)
    builds = [arch.rstrip("af").split("_") for arch in torch.cuda.get_arch_list() if "_" in arch]  # AMD's have no _
    # Machine code (sm_80) runs on the later cards of its generation, and PTX (compute_80) on all later ones.
    if not builds or any(
        int(number) <= 10 * major + minor and (kind == "compute" or int(number) // 10 == major)
        for kind, number in builds
    ):
        return ""
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(card)} (compute capability "
        f"{major}.{minor}): pytorch.org has builds for other CUDA versions, and 12.6 serves old cards"
    )


def _has_mps() -> bool:
    import torch

    if not torch.backends.mps.is_available():
        return False
    try:  # a virtual Mac reports a GPU that cannot allocate
        return bool(torch.ones(1).to("mps").sum())
    except RuntimeError:
        return False


def library_versions(names: tuple[str, ...] = LIBRARIES) -> dict[str, str]:
    """Of those that are installed."""
    versions = {}
    for name in names:
        if installed := [found for build in _BUILDS.get(name, [name]) for found in distributions(name=build)]:
            versions[name] = installed[0].version
    return versions
