"""params.yaml, checked in full before any work starts."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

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

from misd.backbones.hardware import Precision
from misd.backbones.weights import BACKBONES, parse
from misd.benchmark.protocols import USUAL_PROTOCOLS, Protocol
from misd.data.catalog import catalog
from misd.data.names import check_template
from misd.errors import MisdError, one_line, unknown
from misd.files import local_copy
from misd.registry import make_method
from misd.tuning.budget import Budget

Count = Annotated[int, Field(gt=0, strict=True)]
Share = Annotated[float, Field(gt=0, lt=1)]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")]
Template = Annotated[str, AfterValidator(check_template)]
SomeCounts = Annotated[list[Count], Field(min_length=1), AfterValidator(lambda v: sorted(set(v)))]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def known_keys_only(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return {} if values is None else values


class Dataset(Section):
    path: str | None = None
    pool: Count | None = None
    template: Template | None = None
    second_encoder: bool = False


class Backbone(Section):
    model: str | None = None
    weights: str | None = None


class ReadyMade(Section):
    path: str | None = None


class PromptTuning(Section, Budget):
    datasets: list[str] = []


class Profile(Section):
    name: Name
    backbones: dict[Name, Backbone]
    datasets: dict[Name, Dataset]
    embeddings: dict[Name, ReadyMade]
    source: Literal["hub", "git"] = "hub"
    precision: Precision = "auto"
    prompt_tuning: PromptTuning = PromptTuning()

    @model_validator(mode="after")
    def names_resolve(self) -> Self:
        for name, backbone in self.backbones.items():
            if name not in BACKBONES or backbone.model:
                parse(backbone.model or name)
        known = [name for name, entry in catalog().items() if not entry.embedded_by]
        for name, dataset in self.datasets.items():
            if name not in known and not dataset.path and not local_copy(name):
                raise unknown("dataset", name, [*known, "or your own, with a `path`"])
        for name, file in self.embeddings.items():
            if name != "clip-b32-dtd-coop" and not file.path and not local_copy(name):
                raise unknown(
                    "embeddings", name, ["clip-b32-dtd-coop", "or your own, with a `path`"]
                )
        for name in self.prompt_tuning.datasets:
            if name not in self.datasets:
                raise unknown("dataset for prompt tuning", name, self.datasets)
        if not self.cells or len(set(self.cells)) < len(self.cells):
            raise MisdError("it needs a backbone and a dataset, or embeddings, each named once")
        return self

    @property
    def cells(self) -> list[str]:
        grid = [f"{backbone}-{dataset}" for backbone in self.backbones for dataset in self.datasets]
        return [*self.embeddings, *grid]


class MethodEntry(Section):
    use: str | None = None
    settings: dict[str, Any] = {}
    title: str | None = None
    group: Literal["paper", "variant", "peer", "ours", "added"] = "added"
    shots: Literal["all", "main"] = "all"
    protocols: list[Protocol] = list(USUAL_PROTOCOLS)


class Sensitivity(Section):
    seeds: Count
    lambdas: Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=1)]
    betas: Annotated[list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=1)]


class Smoothing(Section):
    seeds: Count
    epsilons: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=2)]


class Thresholds(Section):
    targets: Annotated[list[Share], Field(min_length=1)]
    delta: Share
    cost_ratios: Annotated[list[Annotated[float, Field(gt=1)]], Field(min_length=1)]


class Params(Section):
    profiles: dict[str, Profile]
    run: Profile
    template: Template
    shots: SomeCounts
    main_shots: Count
    seeds: Count
    resamples: Annotated[int, Field(ge=20)]
    ece_bins: Count
    methods: Annotated[dict[Name, MethodEntry], Field(min_length=1)]
    sensitivity: Sensitivity
    label_smoothing: Smoothing
    thresholds: Thresholds

    @model_validator(mode="after")
    def consistent(self) -> Self:
        if self.main_shots not in self.shots:
            raise unknown("main_shots", self.main_shots, self.shots)
        if self.main_shots < 2 and self.run.prompt_tuning.datasets:
            raise MisdError("prompt tuning halves the shots, so main_shots must be 2 or more")
        if 0 not in self.label_smoothing.epsilons:
            raise MisdError("label_smoothing.epsilons must include 0, the unsmoothed head")
        for name, entry in self.methods.items():
            make_method(entry.use or name, entry.settings)
            if "standard" not in entry.protocols:
                choices = ", ".join(get_args(Protocol))
                raise MisdError(f"methods.{name}.protocols must include standard (of {choices})")
        return self


def load_params(path: Path) -> Params:
    try:
        # DVC reads YAML 1.2 with this library, which also refuses a key that stands twice.
        return Params.model_validate(YAML(typ="safe").load(path))
    except YAMLError as error:
        raise MisdError(f"{path} is not valid YAML: {one_line(error)}") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] not in ("value_error", "missing"):
            problem = f"{first['input']!r} is not allowed. {problem}"
        raise MisdError(f"{path}: {place}{': ' * bool(place)}{problem}") from error
