"""params.yaml, checked in full before any work starts."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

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

from misd.backbones.weights import BACKBONES, parse
from misd.benchmark.protocols import PROTOCOLS, USUAL_PROTOCOLS, Protocol
from misd.datasets.catalog import catalog, ready_made_cells
from misd.errors import MisdError, one_line, unknown, warn
from misd.experiments.analyses import EXPERIMENT_OF
from misd.inputs.names import check_template
from misd.kit.registry import installed_methods, make_method
from misd.pipeline.earlier_params import is_earlier, updated
from misd.runtime.hardware import Precision
from misd.storage.files import local_copy
from misd.tuning.budget import Budget
from misd.views import needs_model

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
    second_encoder: bool | None = None
    """Default: if a method asks for it, and the cell is embedded here or shipped with it."""


class Backbone(Section):
    model: str | None = None
    weights: str | None = None


class ReadyMade(Section):
    path: str | None = None


class PromptTuning(Section, Budget):
    datasets: list[str] = []


class Profile(Section):
    backbones: dict[Name, Backbone] = {}
    datasets: dict[Name, Dataset] = {}
    embeddings: dict[Name, ReadyMade] = {}
    shipped: bool = False
    skip: list[str] = []
    quote: Name | None = None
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
            if name not in ready_made_cells() and not file.path and not local_copy(name):
                choices = [*ready_made_cells(), "or your own, with a `path`"]
                raise unknown("embeddings", name, choices)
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

    @property
    def tuned_cells(self) -> list[str]:
        tuned = [] if "prompt_tuning" in self.skip else self.prompt_tuning.datasets
        return [f"{backbone}-{dataset}" for backbone in self.backbones for dataset in tuned]


class MethodEntry(Section):
    use: str | None = None
    settings: dict[str, Any] = {}
    title: str | None = None
    group: Literal["paper", "variant", "peer", "ours", "added"] = "added"
    shots: Literal["all", "main"] | list[Count] = "all"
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
    profile: Name
    profiles: dict[Name, Profile]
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

    @property
    def grid(self) -> Profile:
        return self.profiles[self.profile]

    @property
    def views(self) -> list[str]:
        """What the methods of the profile ask of `embed`."""
        run = {name: entry for name, entry in self.methods.items() if name not in self.grid.skip}
        sees = (make_method(entry.use or name, entry.settings).sees for name, entry in run.items())
        return sorted({view for each in sees for view in needs_model(each)})

    def seeds_for(self, wanted: int | None) -> int:
        return min(wanted or self.seeds, self.seeds)

    @model_validator(mode="after")
    def consistent(self) -> Self:
        if self.profile not in self.profiles:
            raise unknown("profile", self.profile, self.profiles)
        parts = [*self.methods, *installed_methods(), *[*PROTOCOLS][1:], *EXPERIMENT_OF.values()]
        for part in self.grid.skip:
            if part not in parts:
                raise unknown("method, protocol or experiment to skip", part, dict.fromkeys(parts))
        if not self.methods.keys() - set(self.grid.skip):
            raise MisdError(f"the profile {self.profile} skips every method")
        if self.grid.quote == self.profile:
            raise MisdError(f"the profile {self.profile} cannot quote itself")
        if self.main_shots not in self.shots:
            raise unknown("main_shots", self.main_shots, self.shots)
        if self.main_shots < 2 and self.grid.prompt_tuning.datasets:
            raise MisdError("prompt tuning halves the shots, so main_shots must be 2 or more")
        if 0 not in self.label_smoothing.epsilons:
            raise MisdError("label_smoothing.epsilons must include 0, the unsmoothed head")
        for name, entry in self.methods.items():
            make_method(entry.use or name, entry.settings)
            if "standard" not in entry.protocols:
                raise MisdError(f"methods.{name}.protocols must include standard")
        return self


def load_params(path: Path, quietly: bool = False) -> Params:
    try:
        # DVC reads YAML 1.2 with this library, which also refuses a key that stands twice.
        values = YAML(typ="safe").load(path)
        params = Params.model_validate(updated(values) if is_earlier(values) else values)
    except YAMLError as error:
        raise MisdError(f"{path} is not valid YAML: {one_line(error)}") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] not in ("value_error", "missing"):
            problem = f"{first['input']!r} is not allowed. {problem}"
        raise MisdError(f"{path}: {place}{': ' * bool(place)}{problem}") from error
    if is_earlier(values) and not quietly:
        warn(
            f"{path} is in its earlier form, with `run: *NAME` where `profile: NAME` now stands; "
            f"bring it up to date with: misd update-params --params {path}"
        )
    return params
