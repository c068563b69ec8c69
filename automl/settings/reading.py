"""How a source is read. Every command that takes data accepts these."""

from typing import Literal

from pydantic import Field

from automl.settings.base import Options


class ReadOptions(Options):
    sheet: str | None = Field(None, description="the Excel sheet to read")
    query: str | None = Field(None, description="the SQL query to run on a database URL")
    encoding: str | None = Field(None, description="the text encoding (default: detected)")
    separator: str | None = Field(None, description="the field separator (default: detected)")
    header: bool | None = Field(None, description="whether a row names the columns")
    decimal: Literal[".", ","] | None = Field(None, description="the decimal mark")
    date_order: Literal["day-first", "month-first"] | None = Field(
        None, description="how to read 01/02/2024"
    )
