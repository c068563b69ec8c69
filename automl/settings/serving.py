"""Options of the HTTP service. Its key comes from the environment, which other users cannot see."""

from pydantic import Field

from automl.settings.base import Options


class ServeOptions(Options):
    host: str = Field(
        "127.0.0.1", min_length=1, description="the address to listen on (default: 127.0.0.1)"
    )
    port: int = Field(8000, ge=0, le=65535, description="default: 8000; 0 takes a free one")
    max_body_mb: float = Field(
        16, gt=0, le=4096, description="the largest request, in MiB (default: 16)"
    )
