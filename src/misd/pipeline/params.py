"""params.yaml and a leaderboard's grid.yaml, checked before any work starts."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)
from ruamel.yaml import YAML, YAMLError

from misd.backbones.weights import BACKBONES
from misd.benchmark.fitting import Entrant
from misd.benchmark.protocols import USUAL_PROTOCOLS, Protocol
from misd.benchmark.results import MethodInfo
from misd.datasets import shipped
from misd.datasets.catalog import catalog
from misd.errors import MisdError, one_line, unknown, warn
from misd.inputs.names import check_template
from misd.kit.registry import find_method, make_method
from misd.runtime.hardware import Precision
from misd.storage.files import local_copy
from misd.tuning.budget import Budget
from misd.views import TEXT_ENCODER, can_be_made

Count = Annotated[int, Field(gt=0, strict=True)]
Share = Annotated[float, Field(gt=0, lt=1)]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")]
Names = Annotated[list[Name], Field(min_length=1)]
Template = Annotated[str, AfterValidator(check_template)]
SomeCounts = Annotated[list[Count], Field(min_length=1), AfterValidator(lambda v: sorted(set(v)))]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def known_keys_only(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key == "profiles":
                raise MisdError("profiles are gone; CHANGELOG.md has the upgrade step for each")
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return {} if values is None else values


class MethodEntry(Section):
    use: str | None = None
    settings: dict[str, Any] = {}
    title: str | None = None
    group: Literal["paper", "variant", "peer", "ours", "added"] = "added"
    shots: Literal["all", "main"] | list[Count] = "all"
    protocols: list[Protocol] = list(USUAL_PROTOCOLS)


class PipelineMethod(MethodEntry):
    protocols: list[Literal["standard", "open-vocabulary", "benchmark-templates"]] = [
        "standard",
        "open-vocabulary",
    ]
    backbones: Literal["first", "all"] = "first"


class Grid(Section):
    """Which methods run, and how often."""

    shots: SomeCounts
    main_shots: Count
    seeds: Count
    resamples: Annotated[int, Field(ge=20)]
    methods: Annotated[dict[Name, MethodEntry], Field(min_length=1)]

    @model_validator(mode="after")
    def main_runs_exist(self) -> Self:
        if self.main_shots not in self.shots:
            raise unknown("main_shots", self.main_shots, self.shots)
        for name, entry in self.methods.items():
            if "standard" not in entry.protocols:
                raise MisdError(f"methods.{name}.protocols must include standard")
        return self

    def entrant(self, name: str) -> Entrant:
        """It imports the method, and checks its settings."""
        entry = self.methods[name]
        make_method(use := entry.use or name, entry.settings)
        return Entrant(name, use, entry.settings)

    def schedule(self, name: str) -> list[tuple[str, int]]:
        entry = self.methods[name]
        wanted = entry.shots if isinstance(entry.shots, list) else []
        curve = [("standard", k) for k in self.shots if entry.shots == "all" or k in wanted]
        return [*dict.fromkeys(curve + [(each, self.main_shots) for each in entry.protocols])]

    def about(self) -> dict[str, Any]:
        """What the results record of it."""
        methods = []
        for name, entry in self.methods.items():
            info = MethodInfo.of(name, find_method(entry.use or name), entry.group, entry.title)
            info.settings = {
                key: value for key, value in entry.settings.items() if value is not None
            }
            methods.append(info)
        counts = self.model_dump(include={"shots", "main_shots", "seeds", "resamples"})
        return {"methods": methods, **counts}


class PromptTuning(Section, Budget):
    backbone: Name
    datasets: list[Name] = []


class Sensitivity(Section):
    seeds: Count
    lambdas: Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=1)]
    betas: Annotated[list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=1)]


class Midpoint(Section):
    seeds: Count
    cost_ratios: Annotated[list[Annotated[float, Field(gt=1)]], Field(min_length=1)]


class Smoothing(Section):
    seeds: Count
    epsilons: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=2)]


class Thresholds(Section):
    targets: Annotated[list[Share], Field(min_length=1)]
    delta: Share


class Params(Grid):
    backbones: Names
    datasets: Names
    shipped: bool
    test_images: Count | None
    pool_images: Count | None
    template: Template
    views: list[str]
    precision: Precision
    source: Literal["hub", "git"]
    sources: dict[Name, str]
    methods: Annotated[dict[Name, PipelineMethod], Field(min_length=1)]  # type: ignore[assignment]
    prompt_tuning: PromptTuning
    sensitivity: Sensitivity
    midpoint: Midpoint
    label_smoothing: Smoothing
    thresholds: Thresholds
    ece_bins: Count

    @model_validator(mode="after")
    def names_resolve(self) -> Self:
        with_images = [name for name, entry in catalog().items() if not entry.embedded_by]
        for kind, names, known in (
            ("backbone", [*self.backbones, self.prompt_tuning.backbone], BACKBONES),
            ("dataset", [*self.datasets, *self.prompt_tuning.datasets], with_images),
        ):
            for name in names:
                if name not in known and name not in self.sources and not local_copy(name):
                    raise unknown(kind, name, [*known, "or your own, named in `sources`"])
        for view in self.views:
            if view != TEXT_ENCODER and not can_be_made(view):
                raise unknown("view", view, ["inner", "augmented", "patches", "encoder:MODEL"])
        for name, entry in self.methods.items():
            if "." in name:
                raise MisdError(f"DVC cannot find a method with a dot in its name; rename {name}")
            if not entry.use or not Path(entry.use).is_file():
                example = f"use: src/misd/methods/{name.replace('-', '_')}.py"
                raise MisdError(f"methods.{name}.use must name an existing file, as in `{example}`")
        return self

    @model_validator(mode="after")
    def consistent(self) -> Self:
        if len({*self.backbones}) + len({*self.datasets}) < len(self.backbones + self.datasets):
            raise MisdError("name each backbone and each dataset once")
        if self.main_shots < 2 and self.prompt_tuning.datasets:
            raise MisdError("prompt tuning halves the shots, so main_shots must be 2 or more")
        if 0 not in self.label_smoothing.epsilons:
            raise MisdError("label_smoothing.epsilons must include 0, the unsmoothed head")
        return self

    def uses_shipped(self, dataset: str) -> bool:
        """If not, the dataset starts from its images."""
        if not self.shipped or dataset in self.sources or dataset not in catalog():
            return False
        return any(cell.endswith(f"-{dataset}") for cell in shipped.cells())

    def location(self, name: str) -> str | None:
        """Where `sources` says that a dataset or a backbone is."""
        found = self.sources.get(name)
        if found and Path(found).exists() and not Path(found).is_relative_to("local_copies"):
            warn(f"DVC does not watch {found}; after changing it, run dvc repro --force")
        return found

    def model_and_weights(self, backbone: str) -> tuple[str, str | None]:
        if backbone in BACKBONES:
            return backbone, self.location(backbone)
        return self.location(backbone) or str(local_copy(backbone)), None

    def schedule_on(self, backbone: str, method: str) -> list[tuple[str, int]]:
        """The other backbones run only what the backbone table and the accuracy check need."""
        whole = self.schedule(method)
        if backbone == self.backbones[0]:
            return whole
        needed = [("standard", self.main_shots), ("benchmark-templates", self.main_shots)]
        return [s for s in whole if s in needed] if self.methods[method].backbones == "all" else []


Settings = TypeVar("Settings", bound=Grid)


def load(kind: type[Settings], path: Path) -> Settings:
    if not path.is_file():
        raise MisdError(f"{path} does not exist")
    try:
        # DVC reads YAML 1.2 with this library, which also refuses a key that stands twice.
        return kind.model_validate(YAML(typ="safe").load(path))
    except YAMLError as error:
        raise MisdError(f"{path} is not valid YAML: {one_line(error)}") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] not in ("value_error", "missing"):
            problem = f"{first['input']!r} is not allowed. {problem}"
        raise MisdError(f"{path}: {place}{': ' * bool(place)}{problem}") from error


def load_params(path: Path = Path("params.yaml")) -> Params:
    return load(Params, path)
