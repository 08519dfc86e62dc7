"""What all groups of settings are built from."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(ge=0, lt=1)]
EvenSize = Annotated[int, Field(gt=0, multiple_of=2)]
# Marks a setting that earlier releases lacked. Its default must do what they did.
ADDED = "added"


class Node(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def identity(self) -> dict[str, Any]:
        """What stage keys hash. Added settings count only where they are changed, so stored runs keep their keys."""
        fields = type(self).model_fields
        return {key: value for key, value in self if ADDED not in fields[key].metadata or value != fields[key].default}
