"""The protocols that give results at chosen false accept rates."""

import logging
import math
from typing import Annotated

from pydantic import Field, field_validator

from dml.errors import InputError
from dml.evaluation.protocols.base import Protocol

logger = logging.getLogger(__name__)

USUAL = (0.1, 0.01, 0.001)


class AtRates(Protocol):
    far: tuple[Annotated[float, Field(ge=1e-12, lt=1)], ...] = ()

    @field_validator("far", mode="before")
    @classmethod
    def _one_or_several(cls, far: object) -> object:
        return [far] if isinstance(far, int | float | str) else far

    def _rates(self, impostors: int, what: str) -> dict[str, float | None]:
        """Each FAR by its key in the results. A usual one that the data cannot show is None."""
        rates: dict[str, float | None] = {}
        for far in self.far or USUAL:
            needed = math.ceil(round(1 / far, 6))
            rates[f"{far:g}"] = far if impostors >= needed else None
            if impostors < needed:
                lack = f"A FAR of {far:g} needs {needed:,} {what}, and there are {impostors:,}"
                if self.far:
                    raise InputError(f"{lack}. Ask for a higher FAR, or add images.")
                logger.info(f"{lack}, so it is not measured.")
        return rates
