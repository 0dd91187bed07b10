"""Policies, critics, predictors, guidance and retry. The only importer of torch."""

from recoup.model.errors import require

require("torch", extra="learn", purpose="Learning")
require("safetensors", extra="learn", purpose="Learning")
