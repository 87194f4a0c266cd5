"""Reads a user's MJCF or URDF file into one self-contained MuJoCo spec, with its assets beside it."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco

from servoloop.core.errors import InputError

MAX_MODEL_BYTES = 20_000_000
MAX_JOINTS = 200
MESH_TYPES = (".stl", ".obj", ".msh")


@dataclass
class ImportedModel:
    """A user's model, and what its file said that MuJoCo does not keep."""

    spec: mujoco.MjSpec
    is_urdf: bool
    transmitted: set[str]
    """The joints that a URDF's transmissions name."""
    top_speeds: dict[str, float]
    """By joint, where a URDF gives a `velocity` limit."""
    assets: dict[str, Path] = field(default_factory=dict)
    """By the name that each will have in the robot folder."""
    notes: list[str] = field(default_factory=list)
    """For the user: what was changed or left out."""


def import_model(path: Path) -> ImportedModel:
    """Read a model file and its assets. Anything wrong with them is an InputError."""
    root = _read_xml(path)
    try:
        if path.suffix in (".xml", ".urdf"):
            spec = mujoco.MjSpec.from_file(str(path))
        else:  # MuJoCo picks its parser by the file's ending, so one with another ending goes in as text.
            spec = mujoco.MjSpec.from_string(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    if len(spec.joints) > MAX_JOINTS:
        raise InputError(f"{path} has more than the limit of {MAX_JOINTS} joints.")
    transmitted = {str(joint.get("name")) for joint in root.iterfind("transmission/joint")}
    imported = ImportedModel(spec, is_urdf=root.tag == "robot", transmitted=transmitted, top_speeds=_top_speeds(root))
    _gather_assets(imported, path)
    return imported


def _read_xml(path: Path) -> ElementTree.Element:
    """The file's root element, if it is MJCF or URDF and is not too large to hand to MuJoCo."""
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_MODEL_BYTES:,} bytes for a model.")
        root = ElementTree.parse(path).getroot()
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}.") from error
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}.") from error
    if root.tag not in ("robot", "mujoco"):
        raise InputError(f"{path} is neither MJCF nor URDF: it begins with <{root.tag}>, not <mujoco> or <robot>.")
    if any("xacro" in str(element.tag) for element in root.iter()):
        raise InputError(f"{path} is a xacro template. Expand it first: xacro {path.name} > robot.urdf")
    if sum(1 for _ in root.iter("joint")) > 2 * MAX_JOINTS:  # A transmission names its joint a second time.
        raise InputError(f"{path} has more than the limit of {MAX_JOINTS} joints.")
    return root


def _top_speeds(root: ElementTree.Element) -> dict[str, float]:
    speeds = {}
    for joint in root.iterfind("joint"):
        for limit in joint.iterfind("limit[@velocity]"):
            with suppress(ValueError):
                speeds[str(joint.get("name"))] = float(limit.attrib["velocity"])
    return {name: speed for name, speed in speeds.items() if 0 < speed < math.inf}


def _gather_assets(imported: ImportedModel, path: Path) -> None:
    """Find each file that the model names, and point the model at the copy that the robot folder will hold."""
    spec = imported.spec
    dropped = []
    for mesh in [each for each in spec.meshes if each.file]:
        found = _locate(mesh.file, path.parent, spec.meshdir)
        if found and found.suffix.lower() in MESH_TYPES:
            _keep_asset(imported, mesh, found)
        else:
            dropped.append(Path(mesh.file).name)
            _drop_mesh(spec, mesh, path)
    for assets, folder in ((spec.hfields, spec.meshdir), (spec.textures, spec.texturedir)):
        for asset in [each for each in assets if each.file]:
            found = _locate(asset.file, path.parent, folder)
            if found is None:
                raise InputError(f'{path} needs the file "{asset.file}", which is missing.')
            _keep_asset(imported, asset, found)
    spec.meshdir = spec.texturedir = ""
    spec.strippath = False
    spec.assets = {name: source.read_bytes() for name, source in imported.assets.items()}
    if dropped:
        imported.notes.append(
            f"dropped {len(dropped)} meshes that are missing or not STL, OBJ or MSH, such as {dropped[0]}. "
            "Masses and inertias are kept, but those shapes neither collide nor show."
        )


def _keep_asset(imported: ImportedModel, asset: Any, source: Path) -> None:
    """Give the file a name in `assets/` that no other file has."""
    name = f"assets/{source.stem}{source.suffix.lower()}"
    number = 0
    while name in imported.assets and imported.assets[name] != source:
        number += 1
        name = f"assets/{source.stem}-{number}{source.suffix.lower()}"
    imported.assets[name] = source
    asset.name = asset.name or Path(asset.file).stem  # MuJoCo's default, which the new file name must not change.
    asset.file = name


def _locate(name: str, beside: Path, folder: str) -> Path | None:
    """A `package://NAME/...` path is looked for in and beside each folder above the model."""
    name = name.replace("\\", "/").removeprefix("file://")
    if name.startswith("package://"):
        package, _, rest = name.removeprefix("package://").partition("/")
        above = [beside.resolve(), *beside.resolve().parents]
        places = [place for parent in above for place in (parent / package / rest, parent / rest)]
    else:
        places = [beside / folder / name, beside / name]
    return next((place.resolve() for place in places if place.is_file()), None)


def _drop_mesh(spec: mujoco.MjSpec, mesh: mujoco.MjsMesh, path: Path) -> None:
    """Delete a mesh, with the geoms and the contact pairs that use it."""
    name = mesh.name or Path(mesh.file).stem
    for geom in [each for each in spec.geoms if each.meshname == name]:
        body = geom.parent
        if body.joints and not body.explicitinertial:
            raise InputError(
                f'{path}: the mesh "{mesh.file}" is missing or unreadable, and "{body.name}" takes its mass from it. '
                "Supply the mesh as STL or OBJ, or give the body an <inertial>."
            )
        for pair in [each for each in spec.pairs if geom.name in (each.geomname1, each.geomname2)]:
            spec.delete(pair)
        spec.delete(geom)
    spec.delete(mesh)
