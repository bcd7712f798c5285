"""The GPU models that support MIG: their profiles, and where on a GPU each profile's instances can be placed."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class Shape:
    """Where an instance of a profile may start in a GPU's memory, and how many memory slots it takes."""

    starts: tuple[int, ...]  # the memory slots at which an instance may begin
    slots: int


@dataclass(frozen=True)
class Geometry:
    """How a GPU's memory can be divided. Both tuples have an item for each profile, smallest first."""

    shapes: tuple[Shape, ...]
    balanced: tuple[int, ...]  # the instances in NVIDIA's stock config `all-balanced`


SEVEN_SLICES = Geometry(
    shapes=(
        Shape((0, 1, 2, 3, 4, 5, 6), 1),
        Shape((0, 2, 4, 6), 2),  # one compute slice with double memory
        Shape((0, 2, 4), 2),
        Shape((0, 4), 4),
        Shape((0,), 4),
        Shape((0,), 8),
    ),
    balanced=(2, 0, 1, 1, 0, 0),
)
FOUR_SLICES = Geometry(shapes=(Shape((0, 1, 2, 3), 1), Shape((0, 2), 2), Shape((0,), 4)), balanced=(2, 1, 0))
# By the number of profiles. A model with another number needs a geometry of its own.
GEOMETRIES = {len(geometry.shapes): geometry for geometry in (SEVEN_SLICES, FOUR_SLICES)}
MEDIA = ("+me", "+me.all")  # a GPU has one set of media engines, so only one instance can have them
NAME_TOLERANCE = 0.08  # the fraction by which the memory size in a profile's name may differ


@dataclass(frozen=True)
class Model:
    product: str  # a regular expression for the product label
    pci_ids: tuple[str, ...]
    shapes: Mapping[str, Shape]
    variants: tuple[str, ...]  # the profiles with attributes
    is_recent: bool  # the model's profile names may still change with the driver version

    @property
    def profiles(self) -> tuple[str, ...]:
        return (*self.shapes, *self.variants)

    def shape_near(self, slices: int, gigabytes: int) -> Shape | None:
        """Return the shape of the profile with this many slices and about this much memory, or None."""
        for name, shape in self.shapes.items():
            own_slices, own_gigabytes = map(int, re.findall(r"\d+", name))
            if own_slices == slices and abs(gigabytes - own_gigabytes) <= own_gigabytes * NAME_TOLERANCE:
                return shape
        return None

    @property
    def balanced(self) -> dict[str, int]:
        """Return the instance counts of NVIDIA's stock config `all-balanced` on this model."""
        return {name: count for name, count in zip(self.shapes, GEOMETRIES[len(self.shapes)].balanced) if count}


def _family(profiles: str, devices: Mapping[str, str], variants: str = "", is_recent: bool = False) -> list[Model]:
    """Return the models that have these profiles. `devices` maps each product pattern to its PCI device ids."""
    names = profiles.split()
    shapes = dict(zip(names, GEOMETRIES[len(names)].shapes))
    with_attributes = (f"{names[0]}+me", *variants.split())
    return [
        Model(product, tuple(f"0x{device}10DE" for device in ids.split()), shapes, with_attributes, is_recent)
        for product, ids in devices.items()
    ]


# The first match wins, so a specific pattern comes before a general one.
MODELS = [
    *_family(
        "1g.5gb 1g.10gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb",
        {"A100-SXM4-40GB": "20B0", "A100.*40GB": "20B1 20F1", "A800.*40GB": "20F6"},
    ),
    *_family("1g.12gb 1g.24gb 2g.24gb 3g.47gb 4g.47gb 7g.94gb", {"H100-NVL": "2321", "H800-NVL": "233A"}),
    *_family("1g.18gb 1g.36gb 2g.36gb 3g.72gb 4g.72gb 7g.144gb", {"GH200-144GB?": "2348"}, is_recent=True),
    *_family(
        "1g.12gb 1g.24gb 2g.24gb 3g.48gb 4g.48gb 7g.96gb",
        {"H100.*96GB": "233D", "GH200": "2342", "H20$": "2329", "PG506": "20B6"},
    ),
    *_family(
        "1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb",
        {
            "A100-SXM4-80GB": "20B2",
            "A100.*80GB": "20B5",
            "A800-SXM4-80GB": "20F3",
            "A800.*80GB": "20F5",
            "H100-PCIe": "2331",
            "H100-80GB": "2330",
            "H800-PCIe": "2322",
            "H800": "2324",
        },
    ),
    *_family("1g.18gb 1g.35gb 2g.35gb 3g.71gb 4g.71gb 7g.141gb", {"H200-NVL": "233B", "H200": "2335"}),
    *_family("1g.23gb 1g.45gb 2g.45gb 3g.90gb 4g.90gb 7g.180gb", {"B200": "2901"}, is_recent=True),
    *_family("1g.23gb 1g.47gb 2g.47gb 3g.93gb 4g.93gb 7g.186gb", {"GB200": "2941"}, is_recent=True),
    *_family("1g.34gb 1g.67gb 2g.67gb 3g.135gb 4g.135gb 7g.269gb", {"B300": "3182"}, is_recent=True),
    *_family("1g.35gb 1g.70gb 2g.70gb 3g.139gb 4g.139gb 7g.278gb", {"GB300": "31C2"}, is_recent=True),
    *_family("1g.6gb 2g.12gb 4g.24gb", {"A30": "20B7"}, variants="2g.12gb+me"),
    *_family(
        "1g.24gb 2g.48gb 4g.96gb",
        {"RTX-PRO-6000-Blackwell-Server": "2BB5", "RTX-PRO-6000-Blackwell": "2BB1 2BB4"},
        variants="1g.24gb+gfx 2g.48gb+gfx 4g.96gb+gfx 1g.24gb-me 2g.48gb-me 1g.24gb+me.all 2g.48gb+me.all",
        is_recent=True,
    ),
]
KNOWN_PCI_IDS = frozenset(pci_id.lower() for model in MODELS for pci_id in model.pci_ids)
KNOWN_PROFILES = frozenset(name for model in MODELS for name in model.shapes)


def bare_product(product: str) -> str:
    """Return the product label without the suffixes that sharing and MIG add."""
    return re.sub(r"(-MIG-.*|-SHARED)$", "", product)


def label_spelling(profile: str) -> str:
    """Return a profile's name as labels and resource names spell it, since they cannot hold a `+`."""
    return profile.replace("+", ".")


@lru_cache(maxsize=64)
def model_of(product: str) -> Model | None:
    return next((model for model in MODELS if re.search(rf"\b{model.product}\b", bare_product(product))), None)


def most_instances(profile: str, shape: Shape) -> int:
    """Return how many instances of the profile one GPU can have."""
    return 1 if profile.endswith(MEDIA) else len(shape.starts)


def place(shapes: Sequence[Shape]) -> tuple[int, ...] | None:
    """Return a permitted start slot for each instance so that none overlap, or None if the instances do not fit.

    Adding up the slices is not enough, because each profile may start only at certain slots.
    """
    placements: dict[int, tuple[int, ...]] = {0: ()}  # keyed by the bit mask of the slots that are taken
    for shape in shapes:
        masks = {start: ((1 << shape.slots) - 1) << start for start in shape.starts}
        placements = {
            taken | mask: (*starts, start)
            for taken, starts in placements.items()
            for start, mask in masks.items()
            if not taken & mask
        }
    return placements[min(placements)] if placements else None
