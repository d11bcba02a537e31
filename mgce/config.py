"""Every setting of a run, in one frozen dataclass, and how a request becomes one.

A *request* is a plain dict of the settings that the user gave. `layered` fills in the rest.
"""

import re
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic.dataclasses import dataclass
from pydantic_core import ArgsKwargs

from mgce.machine.devices import card_defaults, settle

Settings = dict[str, Any]
Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]

# The defaults of Config are the `mgce` recipe; the others list where they depart from it.
_AS_PUBLISHED = {"lr_warmup": 0, "k_search": "literal", "recluster_every": 1}
RECIPES: dict[str, dict[str, Any]] = {
    "mgce": {},
    "paper": {
        **_AS_PUBLISHED,
        "ratio": 0.6,
        "tau_u": 0.07,
        "tau_l": 1.0,
        "graph_on": "projection",
        "similarity": "shifted",
        "labels_in_search": True,
        "concept_batch": "balanced",
        "alpha_warmup": 0.0,
        "alignment": "literal",
        "min_size": 4,
        "min_concept_size": 1,
        "inference": "unlabelled",
    },
    "authors": {**_AS_PUBLISHED, "ratio": 1.0, "edges": "authors", "alignment": "authors", "prototypes": "raw"},
    "plus": {
        "whiten": True,
        "smooth": 5,
        "anchor": True,
        "polish": True,
        "duplicates": True,
        "join": True,
        "balance": True,
        "doubt": True,
        "mates": True,
        "views": 1,
        "epochs": 12,
        "lr_warmup": 3,
    },
}
# The steps of plus. With any of them on, plus/ finds the concepts and the categories.
PLUS_STEPS = ("whiten", "smooth", "anchor", "polish", "duplicates", "join", "balance", "doubt", "mates")
AUTHORS_K = {
    "cub": 14, "cars": 15, "nabirds": 10, "herbarium19": 19, "fungi": 31, "animalia": 106, "mollusca": 240,
    "actinopterygii": 26, "reptilia": 130, "cifar100": 127, "imagenet100": 512,
}  # fmt: skip
TIMM_PREFIX = r"^(hf[-_]hub:)?timm/"
NAMED_BACKBONES = ("dinov2-small", "dinov2-base", "dino-b16", "vit_base_patch16_224.dino")  # the last two are one
GENERIC = ("cifar100", "imagenet100")
FINE_GRAINED = [name for name in (*AUTHORS_K, "aircraft") if name not in GENERIC]
_SMALL = {"image_size": 112, "backbone": "dinov2-small", "views": 2, "lr_warmup": 3}
PRESETS: dict[str, dict[str, Any]] = {
    # A mirrored b is a d. Narrow heads learn the letters as well as the paper's, and much sooner.
    "demo": {**_SMALL, "epochs": 10, "mirror": False, "hidden_dim": 512},
    # With ten classes, the counts at k and k / 0.6 are often equal, so these experts stand further apart.
    "fashion": {**_SMALL, "epochs": 6, "ratio": 0.4},
    **{name: {"lam": 0.35, "threshold": 0.6} for name in FINE_GRAINED},
    **{name: {"lam": 0.1, "threshold": 0.5} for name in GENERIC},
}
CLUSTERINGS_ON_A_CARD = 50  # A card waits for Infomap, so a longer run than this clusters about this many times
# On your own images, plus fits its epochs and views to their number.
FEWEST_STEPS, MOST_STEPS = 100, {"cpu": 3_000, "cuda": 20_000}
MOST_EPOCHS, MOST_CROPS = 20, 100_000  # that a small set is raised to; that a bank holds, beyond two views


@dataclass(
    frozen=True,
    kw_only=True,
    config=ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True),
)
class Config:
    """Plain data: a setting that you give beats the recipe, which beats the preset. It never looks at the machine."""

    recipe: Literal["mgce", "paper", "authors", "plus"] = "mgce"
    """Which reading of the method fills in the settings that you leave out."""
    preset: str | None = None
    """The data set whose settings fill in those that you leave out."""

    # The budget
    backbone: str = "dinov2-small"
    """dinov2-small, dinov2-base (the default on a GPU), dino-b16, a timm NAME, a weights FILE, or NAME=FILE."""
    image_size: Annotated[int, Field(ge=8, le=1024)] = 224
    """Side of a crop in pixels: a multiple of the backbone's patch size."""
    crop: Literal["centre", "whole"] = "centre"
    """What the backbone sees: the paper's central square, or the whole frame."""
    mirror: bool = True
    """Mirror every second view. Turn it off where left and right matter, as in writing."""
    views: Annotated[int, Field(ge=0, le=64)] = 2
    """Crops of each image in the bank (up to 8 on a GPU). 0 draws fresh crops at every step, with no bank."""
    blocks: Count = 1
    """How many of a ViT's last blocks train. More than one takes many times as long."""
    epochs: Whole = 12
    """Passes over the images (up to 200 on a GPU). 0 clusters the frozen features."""
    recluster_every: Count = 1
    """Epochs between two runs of Semi-Infomap (on a GPU, 1 for each 50 epochs). The memory is rebuilt in each."""
    seed: Annotated[int, Field(ge=0, lt=2**31 - 1)] = 0
    """Seeds the heads, the batches and Infomap."""
    n_categories: Count | None = None
    """K, the number of known and new categories together, if you know it. Left out, it is estimated."""

    # The components of Table 6
    irl: bool = True
    """Instance-level representation learning (Eq. 1-5)."""
    crl: bool = True
    """Concept-level representation learning (Eq. 10-12). Without it, ME and CL have nothing to act on."""
    me: bool = True
    """Multiple experts (Eq. 13-15). Without them only the first expert is left."""
    cl: bool = True
    """Collaborative learning among the experts (Eq. 16-19)."""

    # Instance level
    classifier: bool = True
    """The classifier's loss (Eq. 2-4). Without it the instance level is GCD's: contrastive alone."""
    lam: Share = 0.35
    """λ, the weight of the supervised terms (Eq. 1, 4)."""
    tau_u: Positive = 1.0
    """Temperature of the self-supervised contrastive term (Eq. 1)."""
    tau_l: Positive = 0.07
    """Temperature of the supervised contrastive term (Eq. 1)."""
    tau_s: Positive = 0.1
    """Temperature of the classifier (Eq. 2)."""
    epsilon: NonNegative = 2.0
    """ε, the weight of the mean prediction's entropy when K is given (Eq. 3)."""
    teacher_epochs: Count = 30
    """Epochs in which the teacher's temperature falls from 0.07 to 0.04 (Eq. 3), however long the run is."""
    wide_head: bool = False
    """End the instance head in a layer of 65,536 outputs, as the baselines GCD and DCCL do."""

    # The graph
    k: Annotated[int, Field(ge=2)] | Literal["auto"] = "auto"
    """Neighbours of an image, itself included (Eq. 9). auto is Algorithm 1."""
    k_search: Literal["guarded", "literal"] = "guarded"
    """Algorithm 1 with a guard against a k at which new classes join, or as the paper has it."""
    threshold: Annotated[float, Field(ge=-1, le=1)] = 0.6
    """δ, the similarity that an edge must exceed (Eq. 7)."""
    similarity: Literal["cosine", "shifted"] = "cosine"
    """What edges weigh and δ applies to: the cosine, or Eq. 6's (cos + 1) / 2."""
    edges: Literal["paper", "authors"] = "paper"
    """Edges between labelled images: Eq. 7, or the authors' code, which keeps those between classes."""
    graph_on: Literal["backbone", "projection"] = "backbone"
    """The features that an expert's graph is built on."""
    labels_in_search: bool = False
    """Whether Algorithm 1's graphs use the labels that they are then scored on."""
    inference: Literal["joint", "unlabelled"] = "joint"
    """Whether the final clustering sees all images, or the unlabelled ones alone."""
    min_size: Count = 5
    """With K unknown, the images of a smaller final cluster are outliers."""

    # Concept level
    ratio: Annotated[float, Field(gt=0, le=1)] = 0.6
    """R: the base, fine and coarse experts use k, kR and k/R (Eq. 13)."""
    scales: Annotated[tuple[Positive, ...], Field(min_length=1, max_length=16)] | None = None
    """Each expert's multiple of k, in place of 1, R and 1/R. The first expert is the reference."""
    head_depth: Annotated[int, Field(ge=0, le=3)] = 2
    """Layers of an expert's head (Table 8)."""
    heads_start_equal: bool = False
    """Start the experts' heads from one random draw, so that Eq. 16 compares prototypes of one space."""
    min_concept_size: Count = 5
    """In training, the images of a smaller cluster are outliers."""
    concept_batch: Literal["random", "balanced"] = "random"
    """A concept batch: two views of random images, or one view of 16 images from each of 8 concepts."""
    prototypes: Literal["unit", "raw"] = "unit"
    """What Eq. 10 averages: projections of unit length, or raw ones as in the authors' code."""
    tau_c: Positive = 0.05
    """Temperature of the concept loss (Eq. 11)."""
    eta: Share = 0.1
    """η, the share of a prototype that an update keeps (Eq. 12)."""
    alignment: Literal["softmax", "literal", "authors"] = "softmax"
    """How Eq. 18 is made a distribution."""
    alpha: NonNegative = 0.1
    """α, the weight of the concept-level losses (Eq. 20)."""
    alpha_warmup: Share = 0.5
    """The share of training over which α rises from a tenth of its value."""

    # Beyond the paper: the recipe plus
    whiten: bool = False
    """Damp the directions in which classmates and near neighbours differ. It centres the features, so δ is then 0."""
    smooth: Annotated[int, Field(ge=0, le=64)] = 0
    """Before the graph is built, move each image halfway to the mean of this many neighbours."""
    anchor: bool = False
    """Build the graph on the mean of the trained and the frozen feature, so that training cannot forget."""
    polish: bool = False
    """Refine the categories by semi-supervised k-means, and make outliers of isolated images."""
    duplicates: bool = False
    """Count near-identical images as one."""
    join: bool = False
    """Cut into small pieces and join those of one class, so that categories may have any size. k is then 6."""
    balance: bool = False
    """Pull categories towards one size, where the collection shows that they have one."""
    doubt: bool = False
    """Keep images that are unlike a known class out of it, and give each image's novelty."""
    mates: bool = False
    """In an instance batch, let another image of its class or concept stand in for an image's second view."""
    granularity: Literal["coarse", "medium", "fine"] = "medium"
    """Fewer or more categories than the known classes suggest. It needs join."""

    # Your own code
    extra_loss: Any = None
    """A loss to add to the total, as FILE.py:NAME. In Python, also the function or nn.Module itself."""
    clusterer: Any = None
    """What clusters in Semi-Infomap's place, as FILE.py:NAME. In Python, also the class or object itself."""

    # Optimisation
    batch_size: Annotated[int, Field(ge=2, le=4096)] = 128
    """Images in an instance batch, and in a concept batch."""
    lr: Positive = 0.05
    """The learning rate. It falls by cosine to a thousandth."""
    lr_warmup: Whole = 0
    """Epochs in which the rate rises from a tenth of its value, but half of the run at most."""
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9
    """SGD's momentum."""
    weight_decay: NonNegative = 5e-5
    """SGD's weight decay, except on biases and norms."""
    max_gradient: NonNegative = 0.0
    """Clip gradients to this share of the weights' norm (0.05 for several blocks, a timm NAME or a FILE). 0 is off."""
    hidden_dim: Count = 2048
    """Width of the heads' hidden layers."""

    # The machine
    device: str = "auto"
    """cpu, cuda, cuda:N or mps. auto takes a GPU if there is one. Apple's (mps) builds the bank, and the CPU trains."""
    mps: bool = True
    """On a Mac, run the frozen trunk on Apple's GPU, unless device is cpu."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Of the matrix products. auto is bfloat16 where the hardware has it, float16 on another GPU, and else float32."""
    search: Literal["auto", "faiss", "torch"] = "auto"
    """What finds neighbours. auto is faiss on a CPU, if it is installed and this is no Mac, and otherwise torch."""
    cuda_graph: bool = True
    """On a GPU, replay the training step as a CUDA graph."""
    workers: Count | None = None
    """Infomap processes and image-decoding threads. Left out, one per core."""
    verbose: bool = True
    """Show progress."""
    report: bool = True
    """Write report.html into the run folder."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, call: ArgsKwargs) -> ArgsKwargs:
        return ArgsKwargs(call.args, layered(call.kwargs or {}))

    @field_validator("extra_loss", "clusterer")
    @classmethod
    def _whole_file(cls, code: Any) -> Any:
        """So that a job on another machine, or in another folder, finds the file. Nothing is run here."""
        if not isinstance(code, str | Path) or is_record(code):
            return code
        file, _, name = str(code).rpartition(":")
        if not (file.endswith(".py") and name.isidentifier()):
            raise ValueError("it must be FILE.py:NAME, as in my.py:loss")
        if not (path := Path(file).expanduser().absolute()).is_file():
            raise ValueError(f"there is no file {path}")
        return f"{path}:{name}"

    @field_validator("backbone", mode="before")
    @classmethod
    def _whole_path(cls, backbone: Any) -> Any:
        """So that a saved run finds its weights file from any folder, and a model has one name."""
        if isinstance(backbone, Path) or (isinstance(backbone, str) and Path(backbone).expanduser().is_file()):
            return str(Path(backbone).expanduser().absolute())
        if not isinstance(backbone, str):
            return backbone
        name, sign, file = as_trained(re.sub(TIMM_PREFIX, "", backbone)).partition("=")
        return (
            f"{name}={Path(file).expanduser().absolute()}" if Path(file).expanduser().is_file() else name + sign + file
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.granularity != "medium" and not self.join:
            raise ValueError("granularity joins or splits categories: it needs the recipe plus, with join")
        steps = [name for name in PLUS_STEPS if getattr(self, name)]
        if steps and self.clusterer is not None:
            raise ValueError(f"{steps[0]} belongs to the clusterer of the recipe plus, so it cannot go with your own")
        if steps and self.recipe != "plus":
            raise ValueError(f"{steps[0]} is a step of the recipe plus: choose that, and turn off its other steps")
        if self.epochs and not (self.irl or self.crl or self.extra_loss is not None):
            raise ValueError("irl and crl are both off, so no loss is left: for frozen features use epochs=0")
        return self

    @property
    def has_instance_batch(self) -> bool:
        return self.irl or self.extra_loss is not None

    @property
    def expert_scales(self) -> tuple[float, ...]:
        """Each expert's multiple of k; the reference expert comes first."""
        scales = self.scales or (1.0, self.ratio, 1 / self.ratio)
        return scales if self.me and self.crl else scales[:1]


def as_trained(backbone: str) -> str:
    """NAME or NAME=FILE. Some CLIP weights were trained with QuickGELU, which timm builds only under another name."""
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


def is_record(code: Any) -> bool:
    """Whether this is NAME@HASH, as a stored run remembers your code. It tells runs apart, and cannot be run."""
    return isinstance(code, str) and "@" in code.rpartition(":")[2]


FIELDS = Config.__pydantic_fields__  # type: ignore[attr-defined]
DEFAULTS: Settings = {name: field.default for name, field in FIELDS.items()}


def layered(request: Settings, card: Settings | None = None, n_images: int | None = None) -> Settings:
    """Every setting. A layer beats those before it: the defaults, a GPU's `card`, the preset, the recipe, the request.

    Whatever follows from other settings, or from the number of images, comes just before the request.
    """
    recipe, preset = str(request.get("recipe", "mgce")), request.get("preset")
    if preset is not None and preset not in PRESETS:
        raise ValueError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    named = PRESETS.get(str(preset), {}) | RECIPES.get(recipe, {})
    if request.get("clusterer") is not None:
        named = {name: value for name, value in named.items() if name not in PLUS_STEPS}
    settings = DEFAULTS | (card or {}) | named | request

    if recipe == "authors" and preset in AUTHORS_K:
        settings["k"] = AUTHORS_K[preset]
    if settings["whiten"]:  # whitened features are centred, so unrelated images have a cosine of 0
        settings["threshold"] = 0.0
    model = re.sub(TIMM_PREFIX, "", str(settings["backbone"])).partition("=")[0]
    if model not in NAMED_BACKBONES or settings["blocks"] != 1:  # the published rate would wreck other weights
        settings["max_gradient"] = 0.05
    if settings["device"] == "cpu":
        settings["mps"] = False
    if recipe == "plus" and preset is None:  # a published benchmark keeps the paper's crop, and its budget
        settings["crop"] = "whole"
        if n_images:  # more epochs for a small set of images, and fewer epochs and views for a large one
            steps_per_epoch = max(n_images // settings["batch_size"], 1)
            fewest = min(FEWEST_STEPS // steps_per_epoch, MOST_EPOCHS)
            most = max(MOST_STEPS["cuda" if card else "cpu"] // steps_per_epoch, 2)
            settings["epochs"] = min(max(settings["epochs"], fewest), most)
            settings["views"] = min(settings["views"], max(MOST_CROPS // n_images, 2))
    if card and "recluster_every" not in named:
        settings["recluster_every"] = max((settings | request)["epochs"] // CLUSTERINGS_ON_A_CARD, 1)
    return settings | request


def resolve(request: Settings, n_images: int | None = None, card: Settings | None = None) -> Config:
    """The config of a run on this machine.

    Without `n_images`, the budget is that of a data set of the usual size. `card` has the defaults of another
    machine's GPU, to plan a run for that.
    """
    machine, given = settle(request), checked(request)
    request = {name: getattr(given, name) for name in request}  # as numbers, if they came as text
    return checked(layered(request, card or card_defaults(machine["device"], n_images), n_images) | machine)


def revise(settings: Settings, changes: Settings) -> Settings:
    """`settings` with `changes`. Another recipe or preset brings its values in place of those that the old one gave."""
    names = settings.keys() & {"recipe", "preset", "clusterer", "backbone", "blocks"}
    deciding = {name: settings[name] for name in names}
    if "whiten" in settings and settings["whiten"] != layered(deciding)["whiten"]:
        deciding["whiten"] = settings["whiten"]  # it was chosen, and δ followed it
    before, after = layered(deciding), layered(deciding | changes)
    renewed = {name: after[name] for name in settings if name in before and settings[name] == before[name]}
    return settings | renewed | changes


def as_settings(config: Config) -> Settings:
    """Unlike dataclasses.asdict, it does not copy a loss or a clusterer of your own."""
    return {field.name: getattr(config, field.name) for field in fields(config)}


def checked(settings: Settings) -> Config:
    """Config(**settings), with whatever is wrong said in one line."""
    try:
        return Config(**settings)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for fault in error.errors():
            name = str(fault["loc"][0]) if fault["loc"] else ""
            said = fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "unexpected_keyword_argument":
                said = "there is no such setting"
            problems.setdefault(name, f"{name}={fault['input']!r}: {said}" if name else said)
        raise ValueError("; ".join(problems.values())) from None
