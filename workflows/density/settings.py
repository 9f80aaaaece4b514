"""The settings of `Likelihood` and `ContrastiveDivergence`."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from ...envs import InputError
from ...envs.arguments import NOT_SAVED
from ...envs.code import BY_NAME, named_or_code
from ...envs.data import Dataset, read_data
from ...envs.settings import Widths, as_list
from ...envs.table import Column
from ..workflow import Workflow

LIKELIHOODS, ENERGIES = ("realnvp", "nice", "made"), ("rbm", "mlp", "conv")
BINARY = {"made": True, "rbm": True, "realnvp": False, "nice": False}
"""Whether a model's data must be 0 and 1, or is taken for integers even so."""


def _describe_data(data: Any) -> Any:
    if isinstance(data, str | os.PathLike):
        return data if data == NOT_SAVED else str(Path(data).expanduser().absolute())
    return data if data is None or isinstance(data, int | float) else NOT_SAVED


def _model(ours: tuple[str, ...], other: str, given: Any) -> Any:
    if given in (*LIKELIHOODS, *ENERGIES) and given not in ours:
        raise InputError(f"{given!r} is a model of the workflow {other}.")
    return named_or_code((None, *ours), given)


Data = Annotated[Any, PlainSerializer(_describe_data)]


class FromData(Workflow):
    """What both take."""

    fixed = ("model", "scale")

    data: Data
    """A CSV, TSV, Parquet, `.npy` or `.npz` file, a folder of images, an array or a DataFrame."""
    validation: Data = None
    """The rows that choose the weights: a fraction, or other data. By default a tenth, at most
    5,000."""
    test: Data = None
    """The rows that the result is measured on, likewise. By default a tenth, at most 50,000."""
    columns: Annotated[tuple[Column, ...], BeforeValidator(as_list)] = ()
    """Names, or positions from 1. By default every column of numbers."""
    key: str | None = None
    """The array to take from an `.npz` file."""
    skip_blank: bool = False
    """Leave out rows that have a blank cell."""
    scale: bool = True
    """Whether the network sees standardised columns with tamed tails, and pixels as logits."""
    hidden: Widths | None = None
    """Widths of the hidden layers; for a multi-scale flow, of the first scale's trunk and then its
    residual blocks. By default they follow the data's size."""
    batch_size: int | None = Field(default=None, ge=1, le=2**16)
    """Rows in an update. By default 32 to 512."""
    lr: float | None = Field(default=None, gt=0)
    """A constant step size. By default it suits the model, and falls to 0 with the budget."""
    weight_decay: float | None = Field(default=None, ge=0)
    """An update shrinks weights by this times the step size. By default, more for less data."""
    early_stopping: bool = True
    """Keep the weights that suit the validation rows best, and stop once none improve on them."""
    precision: Literal["mixed", "float32"] = "mixed"
    """`mixed` trains the wide layers of built-in models in bfloat16 where the device has it.
    A finished model always evaluates in float32."""
    compile: bool | None = None
    """Whether to compile the updates and the chains. By default, in long runs that gain by it."""

    if TYPE_CHECKING:  # each workflow has its own choice
        model: Any

    def read(self) -> Dataset:
        for name in ("data", "validation", "test"):
            if isinstance(given := getattr(self, name), str) and given == NOT_SAVED:
                raise InputError(
                    f"This run's {name} was an array or a DataFrame, which a run folder does not "
                    "keep. Pass the workflow again."
                )
        return read_data(
            self.data,
            validation=self.validation,
            test=self.test,
            columns=self.columns,
            key=self.key,
            skip_blank=self.skip_blank,
            binary=BINARY.get(self.model) if isinstance(self.model, str) else None,
        )


class Likelihood(FromData):
    """Learn a normalised density by maximum likelihood."""

    model: Annotated[Any, PlainValidator(partial(_model, LIKELIHOODS, "contrastive")), BY_NAME] = (
        None
    )
    """`realnvp`, `nice`, `made`, or your own module or its factory. By default `made` for binary
    data, and else `realnvp`, which is multi-scale for images."""
    couplings: int = Field(default=8, ge=2, le=256)
    """Coupling layers of a flow over rows."""
    elementwise: bool = True
    """Whether `realnvp` also learns a few layers that bend each column, or pixel, by itself."""


class ContrastiveDivergence(FromData):
    """Learn p(x) ∝ exp f(x), against samples from chains that run on the actors."""

    model: Annotated[Any, PlainValidator(partial(_model, ENERGIES, "likelihood")), BY_NAME] = None
    """`rbm`, `mlp`, `conv`, or your own module or its factory. By default `rbm` for binary data,
    `conv` for other images, and else `mlp`."""
    kernel: Literal["mala", "ula", "hmc", "rwmh", "block_gibbs", "gwg", "gibbs"] | None = None
    """By default `block_gibbs` for an RBM, `gwg` for other binary models, and else `mala`."""
    k: int | None = Field(default=None, ge=1, le=100_000)
    """Steps of a chain for each sample. By default 4 of `block_gibbs`, and else 10."""
    persistent: bool = True
    """Whether chains go on from their last sample. If not, each starts at a row of data: CD-k."""
    step_size: float | None = Field(default=None, gt=0)
    """The sd of a step's noise, in scaled units. By default it follows the acceptance."""
    jumps: int | None = Field(default=None, ge=0, le=1000)
    """Proposals for each sample that can carry a chain to another mode. By default 1 for an RBM, 4
    for up to 32 real columns, and else none."""
    max_lag: int = Field(default=4, ge=0)
    """The most updates between the weights that make a sample and its use."""
